"""Works out a kernel's arguments, so that it can be timed alone."""

import tvm
from tvm import relax, tirx

from tvm_harness.in_tvm.fast.blocks import LOAD, nodes_in
from tvm_harness.in_tvm.relax_types import size_at
from tvm_harness.wire.jobs import SIZE, KernelArguments


def divides_by_integer_data(kernel: tirx.PrimFunc) -> bool:
    """Such a kernel crashes if it is timed on zeros. A slice with a computed step is one."""
    divisions = nodes_in(kernel.body, (tirx.Div, tirx.Mod, tirx.FloorDiv, tirx.FloorMod))
    return any("int" in str(each.ty) and nodes_in(each.b, LOAD) for each in divisions)


def arguments_at(call: relax.Call, dims: dict[str, int]) -> KernelArguments | None:
    """The arguments of a `call_tir`, if their types and shapes are all known at these sizes."""
    if len(call.args) > 2:
        return None
    results = getattr(call.ty, "fields", [call.ty])
    operands = [(value, value.ty) for value in call.args[1].fields]
    dtypes = []
    shapes = []
    for value, ty in [*operands, *((None, ty) for ty in results)]:
        is_size = value is not None and isinstance(ty, tvm.ir.PrimType)
        sizes = [value] if is_size else getattr(getattr(ty, "shape", None), "values", None)
        if sizes is None:
            return None
        shape = [size_at(size, dims) for size in sizes]
        known = tuple(size for size in shape if size is not None)
        if len(known) < len(shape):
            return None
        dtypes.append(SIZE if is_size else str(ty.dtype))
        shapes.append(known)
    return KernelArguments(tuple(dtypes), tuple(shapes))
