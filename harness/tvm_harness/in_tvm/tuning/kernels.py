"""Lists a lowered module's kernels with their arguments, so that each can be timed alone."""

from typing import Any

import tvm
from tvm import relax, tirx

from tvm_harness.in_tvm.fast.blocks import LOAD, nodes_in
from tvm_harness.in_tvm.relax_types import describe_size, size_at
from tvm_harness.wire.jobs import SIZE, KernelArguments


def list_kernels(module: Any) -> dict[str, dict[str, Any]]:
    """The module must still call its kernels through `call_tir`."""
    kernels: dict[str, dict[str, Any]] = {}
    call_tir = tvm.ir.Op.get("relax.call_tir")

    def visit(expr: Any) -> None:
        if isinstance(expr, relax.Call) and expr.op.same_as(call_tir):
            name, results = expr.args[0].name_hint, getattr(expr.ty, "fields", [expr.ty])
            arguments = [*map(_argument, expr.args[1].fields), *map(_tensor, results)]
            if len(expr.args) > 2:
                arguments = [None]
            kernel = kernels.setdefault(name, {"calls": 0, "arguments": arguments})
            kernel["calls"] += 1

    for function in module.functions.values():
        if isinstance(function, relax.Function):
            relax.analysis.post_order_visit(function, visit)
    for name, kernel in kernels.items():
        kernel["divides"] = divides_by_integer_data(module[name])
    return kernels


def divides_by_integer_data(kernel: Any) -> bool:
    """Such a kernel crashes if it is timed on zeros. A slice with a computed step is one."""
    divisions = nodes_in(kernel.body, (tirx.Div, tirx.Mod, tirx.FloorDiv, tirx.FloorMod))
    return any("int" in str(each.ty) and nodes_in(each.b, LOAD) for each in divisions)


def arguments_at(listed: dict[str, Any], dims: dict[str, int]) -> KernelArguments | None:
    """A listed kernel's arguments, if their types and shapes are all known."""
    if None in listed["arguments"]:
        return None
    shapes: Any = [tuple(size_at(size, dims) for size in sizes) for _, sizes in listed["arguments"]]
    if any(None in shape for shape in shapes):
        return None
    dtypes = tuple(dtype for dtype, _ in listed["arguments"])
    # The listing of an older baseline does not say whether a kernel divides.
    return KernelArguments(dtypes, tuple(shapes), listed.get("divides", False))


def _argument(value: Any) -> list[Any] | None:
    is_size = isinstance(value.ty, tvm.ir.PrimType)
    return [SIZE, [describe_size(value)]] if is_size else _tensor(value.ty)


def _tensor(ty: Any) -> list[Any] | None:
    sizes = getattr(getattr(ty, "shape", None), "values", None)
    return None if sizes is None else [str(ty.dtype), [describe_size(size) for size in sizes]]
