"""Replaces a ConvTranspose with one or two convolutions and a depth-to-space.

TVM inserts zeros between the pixels, so at stride 4 it wastes 15 of every 16 products. Instead, a
convolution computes one channel for each position within the stride, which is called a phase.

If the stride does not divide the window, padding the window would multiply an infinite pixel by
zero. So a second convolution multiplies each pixel by the weights that remain.
That one has all the weights if there is dilation, or if the first would waste most of its work.
"""

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import tvm
from tvm import IRModule, relax, te, tirx
from tvm.target import Target

from tvm_harness.in_tvm.fast.calls import (
    digits_of,
    flat_index,
    rewrite_calls,
    sizes_of,
    static_sizes,
)
from tvm_harness.in_tvm.tvm_types import PrimExpr, Size

# The index of a stride within the window, along each axis.
Tap = tuple[int, ...]
# A pointwise convolution leaves a term to add for each place of the window. That pays only if
# each term sums many inputs, and it takes long to compile for a large window.
_MANY_INPUTS, _MOST_PLACES = 16, 49
_FEW_PHASE_CHANNELS = 4


@dataclass(frozen=True)
class _WindowAxis:
    window: int
    stride: int
    dilation: int
    # The elements that the ConvTranspose crops from each end of its result.
    cropped_before: int
    cropped_after: int

    @property
    def taps(self) -> int:
        """How many whole strides the window has."""
        return self.window // self.stride

    @property
    def skipped(self) -> int:
        """The leading pixels that would only be cropped, and so are not computed."""
        return min(self.cropped_before // self.stride, self.taps - 1)

    @property
    def padding(self) -> tuple[int, int]:
        after = max((self.window - self.cropped_after - 1) // self.stride, 0)
        return self.taps - 1 - self.skipped, after

    def weights_of(self, tap: int) -> range:
        return range(tap * self.stride, min((tap + 1) * self.stride, self.window))


def conv_transpose_to_conv(module: IRModule, _target: Target) -> IRModule:
    names = (f"relax.nn.conv{rank}d_transpose" for rank in (1, 2, 3))
    return rewrite_calls(module, dict.fromkeys(names, _as_convolutions))


def _as_convolutions(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
    (data, weight), attrs = call.args, call.attrs
    data_sizes, weight_sizes = sizes_of(data), static_sizes(sizes_of(weight))
    is_plain = str(attrs.data_layout).startswith("NC") and str(attrs.kernel_layout).startswith("IO")
    if not (weight_sizes and data_sizes and sizes_of(call) and is_plain):
        return None
    if str(call.ty.dtype) not in ("float32", "float16"):
        return None
    if min(map(int, attrs.padding)) < 0:
        return None
    inputs, outputs, *window = weight_sizes
    groups = int(attrs.groups)
    axes = _axes_of(window, attrs)
    convolve = partial(getattr(relax.op.nn, f"conv{len(axes)}d"), data, groups=groups)
    results = []
    terms = []
    is_pointwise = any(axis.dilation > 1 for axis in axes)
    is_pointwise |= _has_wasteful_phases(axes, inputs // groups, outputs, data_sizes[2:])
    if all(axis.taps for axis in axes) and not is_pointwise:
        split = partial(_split_phases, axes, groups)
        weights = builder.emit_te(split, weight, primfunc_name_hint="split_phases")
        before, after = zip(*(axis.padding for axis in axes), strict=True)
        results.append(builder.emit(convolve(weights, padding=[*before, *after])))
        terms.append(partial(_whole_term, axes, outputs))
    taps = [] if is_pointwise else _remaining_taps(axes)
    if is_pointwise or taps:
        every = itertools.product(*map(range, window))
        chosen = every if is_pointwise else (x for tap in taps for x in _places_of(axes, tap))
        places = np.array(list(chosen), np.int64)
        gather = partial(_gather_places, groups)
        weights = builder.emit_te(gather, weight, relax.const(places), primfunc_name_hint="gather")
        results.append(builder.emit(convolve(weights)))
        rest = _all_terms if is_pointwise else partial(_remaining_terms, taps)
        terms.append(partial(rest, axes, outputs))

    def depth_to_space(sources: list[te.Tensor], sizes: relax.ShapeExpr) -> te.Tensor:
        def element(*at: PrimExpr) -> PrimExpr:
            pairs = zip(terms, sources, strict=True)
            return reduce(operator.add, (term(source, at) for term, source in pairs))

        return te.compute(list(sizes), element, name="depth_to_space")

    return builder.call_te(depth_to_space, results, call.ty.shape)


def _axes_of(window: list[int], attrs: tvm.ir.Attrs) -> list[_WindowAxis]:
    padding = list(map(int, attrs.padding))
    rank = len(window)
    after = [padding[rank + i] - int(attrs.output_padding[i]) for i in range(rank)]
    steps = (map(int, each) for each in (attrs.strides, attrs.dilation))
    return list(map(_WindowAxis, window, *steps, padding[:rank], after))


def _has_wasteful_phases(
    axes: Sequence[_WindowAxis], inputs: int, outputs: int, image: Sequence[Size]
) -> bool:
    """Whether their convolution would mostly multiply padding, or fill few lanes of a vector."""
    if inputs < _MANY_INPUTS or math.prod(axis.taps for axis in axes) < 2:
        return False
    if math.prod(axis.window for axis in axes) > _MOST_PLACES:
        return False
    if outputs * math.prod(axis.stride for axis in axes) <= _FEW_PHASE_CHANNELS:
        return True
    if (sizes := static_sizes(image)) is None:
        return False
    computed = (n + sum(axis.padding) - axis.taps + 1 for axis, n in zip(axes, sizes, strict=True))
    return math.prod(computed) >= 2 * math.prod(sizes)


def _split_phases(axes: Sequence[_WindowAxis], groups: int, source: te.Tensor) -> te.Tensor:
    """The weights of the convolution for the whole strides."""
    inputs = int(source.shape[0]) // groups
    outputs = int(source.shape[1])
    strides = [axis.stride for axis in axes]
    phases = math.prod(strides)

    def element(channel: PrimExpr, within: PrimExpr, *taps: PrimExpr) -> PrimExpr:
        digits = digits_of(channel // outputs % phases, strides)
        at = [
            (axis.taps - 1 - tap) * axis.stride + phase
            for axis, tap, phase in zip(axes, taps, digits, strict=True)
        ]
        return source(channel // (outputs * phases) * inputs + within, channel % outputs, *at)

    sizes = (groups * phases * outputs, inputs, *(axis.taps for axis in axes))
    return te.compute(sizes, element, name="split_phases")


def _whole_term(
    axes: Sequence[_WindowAxis], outputs: int, source: te.Tensor, at: Sequence[PrimExpr]
) -> PrimExpr:
    batch, channel, *place = at
    phase = channel // outputs
    pixel = []
    for axis, index in zip(axes, place, strict=True):
        shifted = index + axis.cropped_before
        phase = phase * axis.stride + shifted % axis.stride
        pixel.append(shifted // axis.stride - axis.skipped)
    return source(batch, phase * outputs + channel % outputs, *pixel)


def _remaining_taps(axes: Sequence[_WindowAxis]) -> list[Tap]:
    """Those that lie beyond the whole strides along some axis."""
    every = itertools.product(*(range(-(-axis.window // axis.stride)) for axis in axes))
    return [tap for tap in every if any(n == a.taps for n, a in zip(tap, axes, strict=True))]


def _places_of(axes: Sequence[_WindowAxis], tap: Tap) -> list[tuple[int, ...]]:
    """Where the weights of this tap are in the window."""
    return list(itertools.product(*map(_WindowAxis.weights_of, axes, tap)))


def _gather_places(groups: int, source: te.Tensor, places: te.Tensor) -> te.Tensor:
    """The weights of a pointwise convolution, with one channel for each place and output."""
    inputs = int(source.shape[0]) // groups
    outputs = int(source.shape[1])
    count, rank = map(int, places.shape)

    def element(channel: PrimExpr, within: PrimExpr, *_: PrimExpr) -> PrimExpr:
        at = [places(channel // outputs % count, axis) for axis in range(rank)]
        return source(channel // (outputs * count) * inputs + within, channel % outputs, *at)

    return te.compute((groups * count * outputs, inputs, *[1] * rank), element, name="gather")


def _remaining_terms(
    taps: Sequence[Tap],
    axes: Sequence[_WindowAxis],
    outputs: int,
    source: te.Tensor,
    at: Sequence[PrimExpr],
) -> PrimExpr:
    batch, channel, *place = at
    shifted = [index + axis.cropped_before for axis, index in zip(axes, place, strict=True)]
    phases = [index % axis.stride for axis, index in zip(axes, shifted, strict=True)]
    first = channel // outputs * sum(len(_places_of(axes, tap)) for tap in taps)
    terms = []
    for tap in taps:
        counts = [len(axis.weights_of(n)) for axis, n in zip(axes, tap, strict=True)]
        pixel = [i // axis.stride - n for axis, i, n in zip(axes, shifted, tap, strict=True)]
        is_inside = [phase < count for phase, count in zip(phases, counts, strict=True)]
        inner = (first + flat_index(phases, counts)) * outputs + channel % outputs
        terms.append(_term_at(source, [batch, inner, *pixel], is_inside))
        first += math.prod(counts)
    return reduce(operator.add, terms)


def _all_terms(
    axes: Sequence[_WindowAxis], outputs: int, source: te.Tensor, at: Sequence[PrimExpr]
) -> PrimExpr:
    batch, channel, *place = at
    every = list(itertools.product(*(range(axis.window) for axis in axes)))
    terms = []
    for number, weight in enumerate(every):
        parts = zip(axes, place, weight, strict=True)
        origins = [
            (i + axis.cropped_before - n * axis.dilation, axis.stride) for axis, i, n in parts
        ]
        inner = (channel // outputs * len(every) + number) * outputs + channel % outputs
        pixel = [index // stride for index, stride in origins]
        is_on_a_pixel = [index % stride == 0 for index, stride in origins if stride > 1]
        terms.append(_term_at(source, [batch, inner, *pixel], is_on_a_pixel))
    return reduce(operator.add, terms)


def _term_at(source: te.Tensor, at: list[PrimExpr], conditions: list[PrimExpr]) -> PrimExpr:
    """Zero outside the image, and unless the conditions hold."""
    for index, size in zip(at[2:], list(source.shape)[2:], strict=True):
        conditions = [*conditions, index >= 0, index < size]
    return tirx.if_then_else(tirx.all(*conditions), source(*at), tirx.const(0, str(source.dtype)))
