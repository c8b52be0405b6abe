"""Records what a module computes after each stage, in a form that all TVM releases share."""

import json
import zlib
from typing import Any

import numpy as np
import tvm
from tvm import IRModule, relax

from tvm_harness.in_tvm.compiler.building import module_of
from tvm_harness.in_tvm.compiler.pipeline import optimise
from tvm_harness.in_tvm.compiler.tracing import Trace
from tvm_harness.in_tvm.relax_types import describe_type, dims_in, leaves
from tvm_harness.wire import jobs
from tvm_harness.wire.serving import announce
from tvm_harness.wire.words import format_shape

_FEW_VALUES = 4


def outline_stages(job: jobs.OutlineStages) -> None:
    def write(stage: str, module: IRModule) -> None:
        calls = _calls(module, dims_in(module, job.dims), job.only_used)
        with job.output.open("a", encoding="utf-8") as file:
            print(json.dumps({"name": stage, "calls": calls}), file=file)

    build_spec = job.build_spec
    module = module_of(job.build_spec.model)
    write("the importer", module)
    trace = Trace(announce, lambda name, _, after: write(name, after))
    optimise(module, build_spec.pipeline, tvm.target.Target(build_spec.target), trace)


def _calls(module: IRModule, dims: dict[str, int], only_used: bool) -> list[dict[str, Any]]:
    """A call's text has no names of variables or kernels, which differ between releases."""
    calls: list[dict[str, Any]] = []
    # The constants that no call has read so far, by the hash of their address.
    unread: dict[int, str] = {}

    def types_of(expr: relax.Expr) -> str:
        known = (describe_type(leaf, dims) for leaf in leaves(expr.ty))
        sized = ((t, ["?" if size is None else size for size in t.shape or ()]) for t in known)
        return ", ".join(f"{t.dtype}{format_shape(sizes)}" for t, sizes in sized if t.dtype)

    def operand_of(expr: relax.Expr) -> str:
        unread.pop(hash(expr), None)
        return types_of(expr) + _contents(expr)

    def visit(expr: relax.Expr) -> None:
        if contents := _contents(expr):
            unread[hash(expr)] = f"constant() -> {types_of(expr)}{contents}"
        if isinstance(expr, relax.Call):
            name = str(expr.op.name) if isinstance(expr.op, tvm.ir.Op) else "function"
            operands = ", ".join(filter(None, map(operand_of, expr.args)))
            text = f"{name.removeprefix('relax.')}({operands}) -> {types_of(expr)}"
            calls.append(
                {"text": text, "settings": _settings(expr.attrs), "reads": _names(expr.args)}
            )

    for function in module.functions.values():
        if isinstance(function, relax.Function):
            used = relax.analysis.remove_all_unused(function) if only_used else function
            relax.analysis.post_order_visit(used, visit)
    return calls + [{"text": text, "settings": {}} for text in unread.values()]


def _names(operands: relax.Expr) -> list[str]:
    names = []
    for operand in operands:
        if isinstance(operand, relax.Tuple):
            names += _names(operand.fields)
        elif isinstance(operand, relax.Var):
            names.append(str(getattr(operand, "name_hint", None) or operand.name))
    return names


def _contents(expr: relax.Expr) -> str:
    """The values of a constant, or a summary of them. Floats are rounded, as folding may vary."""
    if "Const" not in type(expr).__name__:
        return ""
    tensor = expr.data if hasattr(expr, "data") else expr.value
    if not hasattr(tensor, "numpy"):
        return ""
    values = tensor.numpy().ravel()
    is_whole = values.dtype.kind in "iub"
    if values.size <= _FEW_VALUES:
        return " = " + " ".join(str(v) if is_whole else f"{float(v):.6g}" for v in values)
    if is_whole:
        return f" with the checksum {zlib.crc32(values.tobytes()):08x}"
    # The weights make the sum depend on the order of the values, and on their signs.
    wide = values.astype(np.float64)
    total = np.sum((wide + 2 * np.abs(wide)) * (1 + np.arange(wide.size) % 7))
    return f" with the checksum {total:.5g}"


def _settings(attributes: tvm.ir.Attrs) -> dict[str, str]:
    info = getattr(attributes, "__tvm_ffi_type_info__", None)
    values = {field.name: getattr(attributes, field.name) for field in getattr(info, "fields", ())}
    return {name: str(v) for name, v in values.items() if str(v) not in ("None", "void", "")}
