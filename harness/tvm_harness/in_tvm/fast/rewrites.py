"""Rewrites the operators that ConvertLayout cannot keep channels-last."""

import re

from tvm import IRModule, relax, tirx
from tvm.target import Target

from tvm_harness.in_tvm.fast.calls import is_constant, rewrite_calls

_FLOATS = ("float32", "float16")


def activations_to_min_max(module: IRModule, _target: Target) -> IRModule:
    """ConvertLayout transposes around `clip`, `leakyrelu`, and the importer's kernels for Clip."""

    def from_leaky_relu(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
        data = call.args[0]
        slope = float(call.attrs.alpha)
        dtype = str(call.ty.dtype)
        if dtype not in _FLOATS or not 0 < slope < 1:
            return None
        scaled = builder.emit(relax.op.multiply(data, relax.const(slope, dtype)))
        return relax.op.maximum(data, scaled)

    def from_clip(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
        data, *bounds = call.args
        dtype = str(call.ty.dtype)
        if dtype not in _FLOATS or not all(
            isinstance(b, tirx.IntImm | tirx.FloatImm) for b in bounds
        ):
            return None
        low, high = (relax.const(float(bound.value), dtype) for bound in bounds)
        return relax.op.maximum(builder.emit(relax.op.minimum(data, high)), low)

    def from_kernel(_builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
        kernel = call.args[0]
        operands = list(call.args[1].fields)
        if not (name := re.fullmatch(r"(maximum|minimum)\d*", kernel.name_hint)):
            return None
        if len(operands) == 1:
            # Before opset 11 the bound is an attribute, which the importer writes into the kernel.
            statement = module[kernel].body
            while not hasattr(statement, "indices"):
                statement = getattr(statement, "block", statement).body
            if not isinstance(bound := getattr(statement.value, "b", None), tirx.FloatImm):
                return None
            operands.append(relax.const(bound.value, str(call.ty.dtype)))
        is_scalar = len(operands) == 2 and operands[1].ty.ndim == 0
        is_alike = all(str(each.ty.dtype) == str(call.ty.dtype) for each in operands)
        return getattr(relax.op, name[1])(*operands) if is_scalar and is_alike else None

    rewriters = {"clip": from_clip, "nn.leakyrelu": from_leaky_relu, "call_tir": from_kernel}
    return rewrite_calls(module, {f"relax.{name}": each for name, each in rewriters.items()})


def put_constants_second(module: IRModule, _target: Target) -> IRModule:
    """ConvertLayout gives a sum or a product the layout of its first operand."""

    def rewrite(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
        first, second = call.args
        if is_constant(builder, first) and not is_constant(builder, second):
            return relax.Call(call.op, [second, first])
        return None

    return rewrite_calls(module, dict.fromkeys(("relax.add", "relax.multiply"), rewrite))
