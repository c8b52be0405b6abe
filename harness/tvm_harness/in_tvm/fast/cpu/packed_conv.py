"""Lowers a convolution to tiled sums over packed weights and a channels-last input."""

from tvm import relax, te, tirx

from tvm_harness.in_tvm.fast.calls import (
    is_constant,
    static_size,
)
from tvm_harness.in_tvm.fast.cpu.registers import (
    VectorUnit,
)
from tvm_harness.in_tvm.fast.cpu.tiled_sums import (
    STAGED,
    choose_tiling,
    depthwise_tiling,
    tiled_sums,
)
from tvm_harness.in_tvm.fast.patterns import PATTERN, TAKES_EPILOGUE
from tvm_harness.in_tvm.fast.products import Convolution, convolution_of, round_up
from tvm_harness.in_tvm.tvm_types import PrimExpr


def packed_conv(
    unit: VectorUnit, builder: relax.BlockBuilder, call: relax.Call
) -> relax.Expr | None:
    data, weight = call.args
    if (form := convolution_of(call)) is None:
        return None
    if any(str(each.ty.dtype) != "float32" for each in (data, weight, call)):
        return None
    outputs, inputs, groups = form.outputs, form.inputs, form.groups
    sizes, window, rank = form.sizes, form.window, form.rank
    is_depthwise = groups > 1 and (inputs, outputs) == (1, groups)
    if is_depthwise:
        tiling = depthwise_tiling(unit, sizes)
    elif groups > 1 and outputs == groups:
        return None
    else:
        tiling = choose_tiling(unit, sizes, rank + 1, groups)
    columns = outputs // tiling.groups
    channels = round_up(groups, tiling.columns) if is_depthwise else inputs * groups

    # Other weights are packed inside the kernel, on every run.
    is_packed_once = is_constant(builder, weight)

    def pack(source: te.Tensor) -> te.Tensor:
        def element(group: PrimExpr, panel: PrimExpr, *at: PrimExpr) -> PrimExpr:
            column = panel * tiling.columns + at[-1]
            value = source(group * columns + column, at[-2], *at[:-2])
            return tirx.if_then_else(column < columns, value, 0.0)

        panels = (tiling.groups, -(-columns // tiling.columns), *window, inputs, tiling.columns)
        return te.compute(panels, element, name="panels", attrs={STAGED: 1})

    def conv(source: te.Tensor, weights: te.Tensor, shape: relax.ShapeExpr) -> te.Tensor:
        padded = _padded_channels_last(source, form, channels)
        panels = weights if is_packed_once else pack(weights)

        def term(
            at: list[PrimExpr], group: PrimExpr, column: PrimExpr, k: list[PrimExpr]
        ) -> PrimExpr:
            pixel = form.padded_pixel(at, k)
            channel = column if is_depthwise else group * inputs + k[-1]
            factor = panels(group, column // tiling.columns, *k, column % tiling.columns)
            return padded(at[0], *pixel, channel) * factor

        return tiled_sums("conv", list(shape), [*window, inputs], term, tiling)

    packed = builder.emit_te(pack, weight) if is_packed_once else weight
    arguments = (conv, data, packed, relax.ShapeExpr(sizes))
    result = builder.call_te(
        *arguments, primfunc_attrs={PATTERN: TAKES_EPILOGUE}, primfunc_name_hint=f"conv{rank}d"
    )
    return form.in_its_layout(builder, result)


def _padded_channels_last(source: te.Tensor, form: Convolution, channels: int) -> te.Tensor:
    order, padding, rank = form.order, form.padding, form.rank
    sizes = [source.shape[axis] for axis in order]
    if order == sorted(order) and not any(padding) and static_size(sizes[-1]) == channels:
        return source

    def element(*at: PrimExpr) -> PrimExpr:
        inner, is_inside = form.without_padding(at, source.shape)
        is_inside += [at[-1] < sizes[-1]] if static_size(sizes[-1]) != channels else []
        value = source(*inner)
        return tirx.if_then_else(tirx.all(*is_inside), value, 0.0) if is_inside else value

    spatial = (sizes[1 + i] + padding[i] + padding[rank + i] for i in range(rank))
    return te.compute((sizes[0], *spatial, channels), element, name="padded", attrs={STAGED: 1})
