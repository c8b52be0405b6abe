"""Splits a wide MaxPool, and a Resize, into one step along each axis of the image.

An AveragePool would then round twice, so a wide one on a small image becomes channels-last instead.
"""

import math
from collections.abc import Callable

import tvm
from tvm import IRModule, relax, te, topi
from tvm.target import Target

from tvm_harness.in_tvm.fast.calls import rewrite_calls, sizes_of, static_size
from tvm_harness.in_tvm.fast.patterns import NEVER_FUSED, PATTERN
from tvm_harness.in_tvm.tvm_types import PrimExpr, Size

# With at least this many channels side by side, a Resize has whole vectors at each pixel.
_MANY_CHANNELS = 8
# A row of this many elements fills the widest vector.
_WHOLE_VECTOR = 16


def separate_windows(module: IRModule, _target: Target) -> IRModule:
    rewriters = {
        "relax.nn.max_pool2d": _separated_pool,
        "relax.nn.avg_pool2d": _average_of_short_rows,
        "relax.image.resize2d": _separated_resize,
    }
    return rewrite_calls(module, rewriters)


def _is_wide(attrs: tvm.ir.Attrs) -> bool:
    height, width = map(int, attrs.pool_size)
    return height * width >= 2 * (height + width) and str(attrs.layout) == str(attrs.out_layout)


def _average_of_short_rows(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
    attrs, sizes = call.attrs, sizes_of(call)
    if not (sizes and _is_wide(attrs)) or str(attrs.layout) != "NCHW":
        return None
    width = static_size(sizes[3])
    may_be_short = width is None or 1 < width < _WHOLE_VECTOR
    if not may_be_short or (static_size(sizes[1]) or 0) < _MANY_CHANNELS:
        return None
    if max(map(int, attrs.strides)) > 1:
        return None  # the transposition would take longer than the sums
    data = builder.emit(relax.op.permute_dims(call.args[0], [0, 2, 3, 1]))
    window = (attrs.pool_size, attrs.strides, attrs.padding, attrs.dilation)
    pooled = relax.op.nn.avg_pool2d(data, *window, attrs.ceil_mode, attrs.count_include_pad, "NHWC")
    return relax.op.permute_dims(builder.emit(pooled), [0, 3, 1, 2])


def _separated_pool(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
    attrs = call.attrs
    if not _is_wide(attrs):
        return None

    def along(axis: int, data: relax.Expr) -> relax.Expr:
        def only(values: list[int], neutral: int) -> list[int]:
            return [int(x) if n % 2 == axis else neutral for n, x in enumerate(values)]

        window = (only(each, 1) for each in (attrs.pool_size, attrs.strides))
        spacing = (only(attrs.padding, 0), only(attrs.dilation, 1))
        return relax.op.nn.max_pool2d(data, *window, *spacing, attrs.ceil_mode, layout=attrs.layout)

    return along(1, builder.emit(along(0, call.args[0])))


def _separated_resize(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
    """TVM computes the coordinates again for every element, and gathers its neighbours singly."""
    data, attrs = call.args[0], call.attrs
    layout, before, after = str(attrs.layout), sizes_of(data), sizes_of(call)
    if not (before and after) or layout not in ("NCHW", "NHWC") or data.ty.dtype != call.ty.dtype:
        return None
    if str(attrs.coordinate_transformation_mode) == "tf_crop_and_resize":
        return None
    rows, columns = layout.index("H"), layout.index("W")
    if str(attrs.method) == "nearest_neighbor":
        sources = (_sources(builder, attrs, before[axis], after[axis]) for axis in (rows, columns))
        arguments = (data, *sources, rows, call.ty.shape)
        return builder.call_te(_gathered, *arguments, primfunc_name_hint="resize2d")
    if str(call.ty.dtype) != "float32":
        return None
    if layout == "NHWC":
        if (static_size(before[-1]) or _MANY_CHANNELS) >= _MANY_CHANNELS:
            return None
        data = builder.emit(relax.op.permute_dims(data, [0, 3, 1, 2]))
    planes = [before[layout.index(axis)] for axis in "NC"]
    data = builder.emit(relax.op.reshape(data, [math.prod(planes), before[rows], before[columns]]))
    for step, axis in (("NCW", columns), ("NWC", rows)):
        size = relax.ShapeExpr([after[axis]])
        data = builder.emit_te(_resize(attrs, step), data, size, primfunc_name_hint="resize2d")
    result = relax.op.reshape(data, [*planes, after[rows], after[columns]])
    return result if layout == "NCHW" else relax.op.permute_dims(builder.emit(result), [0, 2, 3, 1])


def _resize(attrs: tvm.ir.Attrs, layout: str) -> Callable[[te.Tensor, list[Size]], te.Tensor]:
    def resize(data: te.Tensor, size: list[Size]) -> te.Tensor:
        modes = (attrs.method, attrs.coordinate_transformation_mode, attrs.rounding_method)
        cubic = (attrs.cubic_alpha, attrs.cubic_exclude)
        return topi.image.resize1d(data, [0.0, 0.0], list(size), layout, *modes, *cubic)

    return resize


def _sources(
    builder: relax.BlockBuilder, attrs: tvm.ir.Attrs, before: Size, after: Size
) -> relax.Expr:
    """The pixel that each one of the result is taken from, found by resizing their numbers."""

    def sources(sizes: list[Size]) -> te.Tensor:
        numbers = te.compute(
            (1, 1, sizes[0]), lambda _n, _c, at: at.astype("int32"), name="numbers"
        )
        return _resize(attrs, "NCW")(numbers, [sizes[1]])

    return builder.emit_te(
        sources, relax.ShapeExpr([before, after]), primfunc_attrs={PATTERN: NEVER_FUSED}
    )


def _gathered(
    data: te.Tensor, rows: te.Tensor, columns: te.Tensor, axis: int, sizes: list[Size]
) -> te.Tensor:
    def element(*at: PrimExpr) -> PrimExpr:
        pixel = rows[0, 0, at[axis]], columns[0, 0, at[axis + 1]]
        return data(*at[:axis], *pixel, *at[axis + 2 :])

    return te.compute(list(sizes), element, name="resize")
