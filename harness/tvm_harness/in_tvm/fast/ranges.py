"""Replaces a running sum of one whole number with a range. `--prepare=repair` counts that way."""

from tvm import IRModule, relax, te, tirx
from tvm.target import Target

from tvm_harness.in_tvm.fast.calls import (
    definition_of,
    folded_values,
    operator_of,
    rewrite_calls,
    sizes_of,
)
from tvm_harness.in_tvm.fast.patterns import NEVER_FUSED, PATTERN


def sums_to_ranges(module: IRModule, _target: Target) -> IRModule:
    def rewrite(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
        filled, sizes = definition_of(builder, call.args[0]), sizes_of(call)
        if operator_of(filled) != "relax.broadcast_to" or not sizes or len(sizes) > 1:
            return None
        fill = folded_values(builder, filled.args[0])
        if fill is None or fill.size != 1 or not fill.dtype.name == str(call.ty.dtype) == "int64":
            return None
        step, first = tirx.const(fill.item(), "int64"), 0 if call.attrs.exclusive else 1

        def count(shape: relax.ShapeExpr) -> te.Tensor:
            return te.compute(list(shape), lambda i: (i + first) * step, name="count")

        # FuseTIR fails on a kernel that knows a length such as `past + seq` from no tensor.
        return builder.call_te(count, relax.ShapeExpr(sizes), primfunc_attrs={PATTERN: NEVER_FUSED})

    return rewrite_calls(module, {"relax.cumsum": rewrite})
