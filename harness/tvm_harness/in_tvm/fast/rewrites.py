"""Rewrites the operators that ConvertLayout cannot keep channels-last, or that waste work."""

import math
import re
from typing import Any

from tvm import relax, te, tirx

from tvm_harness.in_tvm.fast.calls import (
    digits_of,
    is_constant,
    rewrite_calls,
    sizes_of,
    static_sizes,
)


def activations_to_min_max(module: Any, _target: Any) -> Any:
    """ConvertLayout transposes around `clip`, `leakyrelu`, and the importer's kernels for Clip."""

    def from_leaky_relu(builder: Any, call: Any) -> Any:
        data, slope = call.args[0], float(call.attrs.alpha)
        if str(call.ty.dtype) != "float32" or not 0 < slope < 1:
            return None
        scaled = builder.emit(relax.op.multiply(data, relax.const(slope, "float32")))
        return relax.op.maximum(data, scaled)

    def from_clip(builder: Any, call: Any) -> Any:
        (data, *bounds), dtype = call.args, str(call.ty.dtype)
        if dtype != "float32" or not all(
            isinstance(b, tirx.IntImm | tirx.FloatImm) for b in bounds
        ):
            return None
        low, high = (relax.const(float(bound.value), dtype) for bound in bounds)
        return relax.op.maximum(builder.emit(relax.op.minimum(data, high)), low)

    def from_kernel(_builder: Any, call: Any) -> Any:
        kernel, operands = call.args[0], list(call.args[1].fields)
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


def put_constants_second(module: Any, _target: Any) -> Any:
    """ConvertLayout gives a sum or a product the layout of its first operand."""

    def rewrite(builder: Any, call: Any) -> Any:
        first, second = call.args
        if is_constant(builder, first) and not is_constant(builder, second):
            return relax.Call(call.op, [second, first])
        return None

    return rewrite_calls(module, dict.fromkeys(("relax.add", "relax.multiply"), rewrite))


def conv_transpose_to_conv(module: Any, _target: Any) -> Any:
    """TVM inserts zeros between the pixels, so at stride 4 it wastes 15 of every 16 products.

    Instead, a convolution computes one channel for each position within the stride, and a
    depth-to-space interleaves them.
    """
    names = (f"relax.nn.conv{rank}d_transpose" for rank in (1, 2, 3))
    return rewrite_calls(module, dict.fromkeys(names, _as_convolution))


def _as_convolution(builder: Any, call: Any) -> Any:
    (data, weight), attrs = call.args, call.attrs
    weight_sizes, rank = static_sizes(sizes_of(weight)), call.ty.ndim - 2
    is_plain = str(attrs.data_layout).startswith("NC") and str(attrs.kernel_layout).startswith("IO")
    if not (weight_sizes and sizes_of(data) and sizes_of(call) and is_plain):
        return None
    if str(call.ty.dtype) != "float32" or any(step != 1 for step in attrs.dilation):
        return None
    (inputs, outputs, *window), groups = weight_sizes, int(attrs.groups)
    strides, padding = [int(s) for s in attrs.strides], [int(p) for p in attrs.padding]
    # With fewer taps than the stride, some outputs depend on no input at all.
    if min(padding) < 0 or any(k < s for k, s in zip(window, strides, strict=True)):
        return None
    taps, phases = [-(-k // s) for k, s in zip(window, strides, strict=True)], math.prod(strides)
    skipped = [min(padding[i] // strides[i], taps[i] - 1) for i in range(rank)]
    before = [taps[i] - 1 - skipped[i] for i in range(rank)]
    after = [
        max((window[i] - padding[rank + i] + int(attrs.output_padding[i]) - 1) // strides[i], 0)
        for i in range(rank)
    ]

    def split_phases(source: Any) -> Any:
        def element(channel: Any, within: Any, *tap: Any) -> Any:
            phase = digits_of(channel // outputs % phases, strides)
            at = [(taps[i] - 1 - tap[i]) * strides[i] + phase[i] for i in range(rank)]
            first = channel // (outputs * phases) * (inputs // groups)
            is_inside = tirx.all(*(at[i] < window[i] for i in range(rank)))
            return tirx.if_then_else(is_inside, source(first + within, channel % outputs, *at), 0.0)

        sizes = (groups * phases * outputs, inputs // groups, *taps)
        return te.compute(sizes, element, name="split_phases")

    def depth_to_space(source: Any, sizes: Any) -> Any:
        def element(batch: Any, channel: Any, *at: Any) -> Any:
            shifted, phase = [at[i] + padding[i] for i in range(rank)], channel // outputs
            for i in range(rank):
                phase = phase * strides[i] + shifted[i] % strides[i]
            pixel = [shifted[i] // strides[i] - skipped[i] for i in range(rank)]
            return source(batch, phase * outputs + channel % outputs, *pixel)

        return te.compute(list(sizes), element, name="depth_to_space")

    convolution = getattr(relax.op.nn, f"conv{rank}d")(
        data, builder.emit_te(split_phases, weight), padding=before + after, groups=groups
    )
    return builder.call_te(depth_to_space, builder.emit(convolution), call.ty.shape)
