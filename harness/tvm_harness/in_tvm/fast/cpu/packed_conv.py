"""Lowers a convolution to tiled sums over packed weights and a channels-last input."""

import math
from collections.abc import Callable
from dataclasses import replace

from tvm import relax, te, tirx

from tvm_harness.in_tvm.fast.calls import (
    definition_of,
    flat_index,
    is_constant,
    operator_of,
    permutation_of,
    sizes_of,
    static_size,
)
from tvm_harness.in_tvm.fast.cpu.bands import PADDED
from tvm_harness.in_tvm.fast.cpu.factors import Factors, factors_of
from tvm_harness.in_tvm.fast.cpu.registers import VectorUnit
from tvm_harness.in_tvm.fast.cpu.tiled_sums import (
    STAGED,
    choose_tiling,
    depthwise_tiling,
    tiled_sums,
)
from tvm_harness.in_tvm.fast.patterns import PATTERN, TAKES_EPILOGUE
from tvm_harness.in_tvm.fast.products import Convolution, convolution_of, round_up
from tvm_harness.in_tvm.tvm_types import PrimExpr

# So few channels stay in the planes of an image, since no vector could copy them side by side.
_MOST_PLANES = 4
_SHORT_LOOP = 8


def packed_conv(
    unit: VectorUnit, builder: relax.BlockBuilder, call: relax.Call
) -> relax.Expr | None:
    if (form := convolution_of(call)) is None:
        return None
    if (factors := factors_of(unit, builder, call, column_axis=0)) is None:
        return None
    unit = unit.for_sums_of(factors.dtype)
    outputs, inputs, groups = form.outputs, form.inputs, form.groups
    sizes, window, rank = form.sizes, form.window, form.rank
    is_depthwise = groups > 1 and (inputs, outputs) == (1, groups) and not factors.dot
    # Between such short inner loops, there is no time to find each row of a tile by itself.
    has_whole_tiles = is_depthwise or (inputs <= _SHORT_LOOP and math.prod(window) > 1)
    if is_depthwise:
        tiling = depthwise_tiling(unit, sizes)
    else:
        row_axes = 1 if has_whole_tiles else rank + 1
        tiling = choose_tiling(unit, sizes, row_axes, groups, factors.spare_registers)
    columns = outputs // tiling.groups
    depths = [factors.steps_in(inputs), *factors.step]
    # The channels of one group of the padded input.
    room = math.prod(depths)
    channels = round_up(groups, tiling.columns) if is_depthwise else room * groups

    data, reading = factors.left, form
    keeps_planes = inputs * groups <= _MOST_PLANES and not is_depthwise and not factors.dot
    value = definition_of(builder, data)
    if keeps_planes and operator_of(value) == "relax.permute_dims" and sizes_of(value.args[0]):
        axes = permutation_of(value)
        data, reading = value.args[0], replace(form, order=[axes[axis] for axis in form.order])
    if has_whole_tiles:
        width = static_size(sizes[-2])
        excess = tiling.rows - 1 if width is None else -width % tiling.rows
        after = reading.padding[-1] + excess * form.strides[-1]
        reading = replace(reading, padding=[*reading.padding[:-1], after])
    # Other weights are packed inside the kernel, on every run.
    is_packed_once = is_constant(builder, factors.right)

    def pack(source: te.Tensor) -> te.Tensor:
        def element(group: PrimExpr, panel: PrimExpr, *at: PrimExpr) -> PrimExpr:
            step, lane, *within = at[rank:]
            column, k = panel * tiling.columns + lane, flat_index([step, *within], depths)
            value = source(group * columns + column, k, *at[:rank]).astype(factors.packed_dtype)
            is_inside = tirx.all(column < columns, k < inputs) if within else column < columns
            return tirx.if_then_else(is_inside, value, tirx.const(0, factors.packed_dtype))

        count = -(-columns // tiling.columns)
        panels = (tiling.groups, count, *window, depths[0], tiling.columns, *factors.step)
        return te.compute(panels, element, name="panels", attrs={STAGED: 1})

    def conv(source: te.Tensor, weights: te.Tensor, shape: relax.ShapeExpr) -> te.Tensor:
        if keeps_planes:
            padded = _padded_in_its_layout(source, reading, factors)
        else:
            padded = _padded_channels_last(source, reading, factors, channels, room)
        panels = weights if is_packed_once else pack(weights)

        def term(
            at: list[PrimExpr], group: PrimExpr, column: PrimExpr, k: list[PrimExpr]
        ) -> PrimExpr:
            channel = column if is_depthwise else group * room + flat_index(k[rank:], depths)
            mine = padded(at[0], *form.padded_pixel(at, k), channel)
            panel, lane = column // tiling.columns, column % tiling.columns
            theirs = panels(group, panel, *k[: rank + 1], lane, *k[rank + 1 :])
            return mine.astype(factors.dtype) * theirs.astype(factors.dtype)

        terms = [*window, *depths]
        return tiled_sums("conv", list(shape), terms, term, tiling, factors.dot, has_whole_tiles)

    packed = builder.emit_te(pack, factors.right) if is_packed_once else factors.right
    arguments = (conv, data, packed, relax.ShapeExpr(sizes))
    result = builder.call_te(
        *arguments, primfunc_attrs={PATTERN: TAKES_EPILOGUE}, primfunc_name_hint=f"conv{rank}d"
    )
    return form.in_its_layout(builder, factors.without_zero_point(builder, result))


def _padded_channels_last(
    source: te.Tensor, form: Convolution, factors: Factors, channels: int, room: int
) -> te.Tensor:
    """It has `channels` channels, and `room` for those of each group."""
    sizes = [source.shape[axis] for axis in form.order]
    is_whole = static_size(sizes[-1]) == channels
    if form.order == sorted(form.order) and not any(form.padding) and is_whole:
        return source

    def element(*at: PrimExpr) -> PrimExpr:
        channel, has_channel = at[-1], at[-1] < sizes[-1]
        if room != form.inputs and form.groups > 1:
            channel = at[-1] // room * form.inputs + at[-1] % room
            has_channel = at[-1] % room < form.inputs
        inner, is_inside = form.without_padding([*at[:-1], channel], source.shape)
        return _inside(source, inner, is_inside + ([] if is_whole else [has_channel]), factors)

    shape = (*form.padded_sizes(sizes)[:-1], channels)
    return te.compute(shape, element, name=PADDED, attrs={STAGED: 1})


def _padded_in_its_layout(
    source: te.Tensor, form: Convolution, factors: Factors
) -> Callable[..., PrimExpr]:
    """The result takes a channels-last index."""

    def in_layout(values: list[PrimExpr]) -> list[PrimExpr]:
        return [values[form.order.index(axis)] for axis in range(len(values))]

    def element(*at: PrimExpr) -> PrimExpr:
        inner, is_inside = form.without_padding([at[axis] for axis in form.order], source.shape)
        return _inside(source, inner, is_inside, factors)

    padded = source
    if any(form.padding):
        shape = in_layout(form.padded_sizes([source.shape[axis] for axis in form.order]))
        padded = te.compute(shape, element, name=PADDED, attrs={STAGED: 1})
    return lambda *at: padded(*in_layout(list(at)))


def _inside(
    source: te.Tensor, at: list[PrimExpr], conditions: list[PrimExpr], factors: Factors
) -> PrimExpr:
    if not conditions:
        return source(*at)
    return tirx.if_then_else(tirx.all(*conditions), source(*at), factors.padding(source))
