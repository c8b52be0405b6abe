"""Chooses what turns an ONNX model into Relax: `from_onnx` with options, or a user's function."""

import inspect
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import tvm
from tvm.relax.frontend.onnx import from_onnx

from tvm_harness.in_tvm.compiler.passes import find_function
from tvm_harness.wire.build_spec import BoundModel, Importer, module_file
from tvm_harness.wire.words import nearest
from tvm_harness.wire.worker_errors import Cause, JobError

_OPTION_TYPES = {"opset": int, "shape_dict": dict, "dtype_dict": dict | str}


def converter_for(bound: BoundModel) -> Callable[[onnx.ModelProto], Any]:
    importer = bound.importer or Importer()
    if importer.function:
        return partial(_call_importer, importer, find_function(importer.function, importer.root))
    _check_options(importer.options)
    # The importer reads a size of 0 as an unnamed symbol, unless it is told the shape.
    fixed = {n: list(s) for n, s in bound.shapes.items() if all(isinstance(d, int) for d in s)}
    shapes = {name: shape for name, shape in fixed.items() if 0 in shape}
    shapes |= importer.options.get("shape_dict", {})
    return partial(from_onnx, **importer.options | {"shape_dict": shapes})


def _check_options(options: dict[str, Any]) -> None:
    _, *parameters = inspect.signature(from_onnx).parameters.values()
    defaults = {each.name: each.default for each in parameters}
    for name, value in options.items():
        if name not in defaults:
            text = f"`importer`: from_onnx has no option {name!r}; {nearest(name, defaults)}"
            raise JobError(Cause.BAD_INPUT, text)
        kind: Any = bool if isinstance(defaults[name], bool) else _OPTION_TYPES.get(name, object)
        if not isinstance(value, kind):
            text = f"`importer`: {value!r} has the wrong type for from_onnx's option {name}"
            raise JobError(Cause.BAD_INPUT, text)


def _call_importer(importer: Importer, function: Any, model: onnx.ModelProto) -> Any:
    name = f"the importer {importer.function}"
    defaults = {t.name for t in model.graph.initializer}
    inputs = [value.name for value in model.graph.input if value.name not in defaults]
    try:
        module = function(model)
    except Exception as error:
        if (place := _users_line(error, importer)) is None:
            raise
        text = f"{name} raises {type(error).__name__}{place}: {error}"
        raise JobError(Cause.BAD_INPUT, text) from error
    if not isinstance(module, tvm.IRModule) or "main" not in module:
        raise JobError(Cause.BAD_INPUT, f"{name} returned no IRModule with a function `main`")
    main = module["main"]
    count = len(main.params) - len((main.attrs or {}).get("params", ()))
    if count != len(inputs):
        text = f"{name} returned a `main` that takes {count} inputs, but the model has {inputs}"
        raise JobError(Cause.BAD_INPUT, text)
    return module


def _users_line(error: Exception, importer: Importer) -> str | None:
    """Where the user's code failed, or None if it had called TVM and TVM failed."""
    own = importer.root / module_file(str(importer.function))
    package = Path(tvm.__file__).parent
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if Path(frame.filename).is_relative_to(package):
            return None
        if Path(frame.filename) == own:
            return f" at line {frame.lineno}"
    return ""
