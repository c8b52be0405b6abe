"""Finds the lines of TVM that convert, legalise or rewrite an operator."""

import contextlib
import inspect
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

import onnx
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import onnx_frontend

from tvm_harness.in_tvm.compiler.importing import import_model
from tvm_harness.wire import jobs
from tvm_harness.wire.serving import announce
from tvm_harness.wire.tracebacks import name_in_tvm


def locate_converter(job: jobs.LocateConverter) -> str | None:
    if (converter := onnx_frontend._get_convert_map().get(job.operator)) is None:
        return None
    model = onnx.load(job.model.file, format="protobuf", load_external_data=False)
    opset = next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), 1)
    stated = job.model.importer.options.get("opset") if job.model.importer else None
    return _definition_of(converter.get_converter(stated or opset))


def locate_legalisation(job: jobs.LocateLegalisation) -> str | None:
    """TVM wraps each rule in an opaque function, so the rules are watched as they are called."""
    module = import_model(job.build_spec.model, announce, expressions := dict[str, Any]())
    rules: dict[str, str] = {}

    def watch(frame: FrameType, event: str, _: object) -> None:
        if event == "call" and "legalize_ops" in (code := frame.f_code).co_filename:
            call = next((v for v in frame.f_locals.values() if isinstance(v, relax.Call)), None)
            if call is not None and isinstance(call.op, tvm.ir.Op):
                place = f"{name_in_tvm(code.co_filename)}:{_def_line(code)}"
                rules.setdefault(str(call.op.name), place)

    sys.setprofile(watch)
    with contextlib.suppress(Exception), tvm.target.Target(job.build_spec.target):
        relax.transform.LegalizeOps()(module)
    sys.setprofile(None)
    made_by = getattr(getattr(expressions.get(job.tensor), "op", None), "name", None)
    if operator := job.operator or made_by:
        return rules.get(str(operator))
    return next(iter(rules.values())) if len(rules) == 1 else None


def locate_pass(job: jobs.LocatePass) -> str | None:
    """A pass in C++ has only a wrapper in Python, which would be the wrong place to look."""
    made = getattr(relax.transform, job.name, None)
    cells = getattr(getattr(made, "__init__", None), "__closure__", None) or ()
    for owner in (made, *(cell.cell_contents for cell in cells)):
        for method in ("transform_function", "transform_module"):
            if inspect.isfunction(function := getattr(owner, method, None)):
                return _definition_of(function)
    return None


def _definition_of(function: Callable[..., object]) -> str | None:
    code = inspect.unwrap(function).__code__
    name = name_in_tvm(code.co_filename)
    return name and f"{name}:{_def_line(code)}"


def _def_line(code: CodeType) -> int:
    """A function's first line is that of its first decorator."""
    lines, first = inspect.getsourcelines(code)
    return first + next((n for n, line in enumerate(lines) if line.lstrip().startswith("def ")), 0)
