"""Multiplies the integers of a model in QDQ form, and scales their exact sums afterwards.

The remaining quantizers become elementwise operators, which ConvertLayout can keep channels-last.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from tvm import IRModule, relax
from tvm.target import Target

from tvm_harness.in_tvm.fast.calls import (
    definition_of,
    folded_values,
    operator_of,
    permutation_of,
    rewrite_calls,
    sizes_of,
    static_sizes,
)
from tvm_harness.in_tvm.fast.cpu.factors import BYTE_TYPES
from tvm_harness.in_tvm.fast.products import CONVOLUTIONS, MATMUL
from tvm_harness.wire.tensors import Tensor

_QUANTIZE, _DEQUANTIZE = "relax.quantize", "relax.dequantize"
# A longer sum could overflow 32 bits.
_MOST_TERMS = 2**31 // 255**2


@dataclass(frozen=True)
class _Quantizer:
    """Its scales and zero points have the rank of its operand, or else are scalars."""

    operand: relax.Expr
    scales: Tensor
    zero_points: Tensor

    def varies_only_along(self, *axes: int) -> bool:
        shape = np.broadcast_shapes(self.scales.shape, self.zero_points.shape)
        return all(size == 1 or axis in axes for axis, size in enumerate(shape))

    def integers(self, builder: relax.BlockBuilder) -> relax.Expr:
        value = _transposed_last(builder, definition_of(builder, self.operand))
        if operator_of(value) == "relax.permute_dims" and not self.zero_points.ndim:
            # A product can read through a transposition only if that is the last step.
            inner = replace(self, operand=value.args[0]).integers(builder)
            return builder.emit(relax.op.permute_dims(inner, permutation_of(value)))
        wide = builder.emit(relax.op.astype(self.operand, "int32"))
        if not self.zero_points.any():
            return wide
        return builder.emit(relax.op.subtract(wide, _constant(self.zero_points, "int32")))


def multiply_integers(module: IRModule, _target: Target) -> IRModule:
    products = {**dict.fromkeys(CONVOLUTIONS, _integer_convolution), MATMUL: _integer_matmul}
    module = relax.transform.DeadCodeElimination()(rewrite_calls(module, products))
    return rewrite_calls(module, {_QUANTIZE: _quantized, _DEQUANTIZE: _dequantized})


def _integer_convolution(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
    data, weights = (_dequantizer_of(builder, each) for each in call.args)
    if not (data and weights and data.varies_only_along() and weights.varies_only_along(0)):
        return None
    attrs, sizes = call.attrs, static_sizes(sizes_of(call.args[1]))
    is_plain = str(attrs.out_layout).startswith("NC") and str(attrs.kernel_layout).startswith("OI")
    if not sizes or not is_plain or math.prod(sizes[1:]) > _MOST_TERMS:
        return None
    if sizes[1] == 1 and attrs.groups > 1:
        return None  # no instruction adds up the terms of a depthwise convolution
    scales = data.scales * weights.scales
    scales = scales.swapaxes(0, 1) if scales.ndim else scales
    return _scaled_product(builder, call, data, weights, scales)


def _integer_matmul(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
    left, right = (_dequantizer_of(builder, each) for each in call.args)
    if not (left and right) or min(each.ty.ndim for each in call.args) < 2:
        return None
    if not (left.varies_only_along() and right.varies_only_along(right.operand.ty.ndim - 1)):
        return None
    terms = static_sizes((sizes_of(left.operand) or [])[-1:])
    if not terms or terms[0] > _MOST_TERMS:
        return None
    return _scaled_product(builder, call, left, right, left.scales * right.scales)


def _scaled_product(
    builder: relax.BlockBuilder,
    call: relax.Call,
    left: _Quantizer,
    right: _Quantizer,
    scales: Tensor,
) -> relax.Expr | None:
    if not (np.isfinite(scales) & (np.abs(scales) >= np.finfo("float32").tiny)).all():
        return None
    operands = [left.integers(builder), right.integers(builder)]
    sums = builder.emit(relax.Call(call.op, operands, call.attrs, call.ty_args))
    floats = builder.emit(relax.op.astype(sums, "float32"))
    return relax.op.multiply(floats, _constant(scales, "float32"))


def _transposed_last(builder: relax.BlockBuilder, value: relax.Expr) -> relax.Expr:
    """A quantizer with one scale changes places with a transposition before it."""
    if operator_of(value) != _QUANTIZE or any(sizes_of(each) != [] for each in value.args[1:]):
        return value
    inner = definition_of(builder, value.args[0])
    if operator_of(inner) != "relax.permute_dims":
        return value
    quantized = relax.Call(value.op, [inner.args[0], *value.args[1:]], value.attrs, value.ty_args)
    return builder.normalize(relax.op.permute_dims(builder.emit(quantized), permutation_of(inner)))


def _dequantizer_of(builder: relax.BlockBuilder, operand: relax.Expr) -> _Quantizer | None:
    """It looks through a transposition, such as that of a Gemm."""
    value = definition_of(builder, operand)
    if operator_of(value) == "relax.permute_dims":
        if (inner := _dequantizer_of(builder, value.args[0])) is None:
            return None
        axes = permutation_of(value)
        scales, zeros = (
            x.transpose(axes) if x.ndim else x for x in (inner.scales, inner.zero_points)
        )
        return _Quantizer(builder.emit(relax.op.permute_dims(inner.operand, axes)), scales, zeros)
    if operator_of(value) != _DEQUANTIZE or str(value.args[0].ty.dtype) not in BYTE_TYPES:
        return None
    return _quantizer_of(builder, value) if str(operand.ty.dtype) == "float32" else None


def _quantizer_of(builder: relax.BlockBuilder, call: relax.Call) -> _Quantizer | None:
    """None unless its scales and zero points are constant."""
    operand, *parameters = call.args
    scales, zero_points = (folded_values(builder, each) for each in parameters)
    if scales is None or zero_points is None or scales.dtype != "float32" or operand.ty.ndim < 0:
        return None

    def along_the_axis(values: Tensor) -> Tensor:
        if values.size == 1:
            return values.reshape(())
        shape = [1] * operand.ty.ndim
        shape[int(call.attrs.axis)] = values.size
        return values.reshape(shape)

    return _Quantizer(operand, along_the_axis(scales), along_the_axis(zero_points))


def _quantized(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
    dtype, quantizer = str(call.ty.dtype), _quantizer_of(builder, call)
    if not quantizer or dtype not in BYTE_TYPES or str(call.args[0].ty.dtype) != "float32":
        return None
    value = builder.emit(relax.op.divide(quantizer.operand, _constant(quantizer.scales, "float32")))
    value = builder.emit(relax.op.round(value))
    limits = np.iinfo(dtype)
    for step, operand in (
        (relax.op.add, quantizer.zero_points),
        (relax.op.minimum, np.array(limits.max)),
        (relax.op.maximum, np.array(limits.min)),
    ):
        value = builder.emit(step(value, _constant(operand, "float32")))
    return relax.op.astype(value, dtype)


def _dequantized(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
    quantizer = _quantizer_of(builder, call)
    is_integer = str(call.args[0].ty.dtype) in (*BYTE_TYPES, "int32")
    if not quantizer or not is_integer or str(call.ty.dtype) != "float32":
        return None
    integers = quantizer.integers(builder)
    if (stored := folded_values(builder, integers)) is not None:
        return _constant(stored.astype("float32") * quantizer.scales, "float32")
    floats = builder.emit(relax.op.astype(integers, "float32"))
    return relax.op.multiply(floats, _constant(quantizer.scales, "float32"))


def _constant(values: Tensor, dtype: str) -> relax.Expr:
    return relax.const(np.array(values, dtype, order="C"), dtype)
