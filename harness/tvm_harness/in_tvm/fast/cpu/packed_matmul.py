"""Lowers a matrix product to tiled sums over packed weights."""

from collections.abc import Callable

import numpy as np
from tvm import relax, te, tirx

from tvm_harness.in_tvm.fast.blocks import estimated_product
from tvm_harness.in_tvm.fast.calls import (
    flat_index,
    folded_values,
    is_constant,
    static_size,
)
from tvm_harness.in_tvm.fast.cpu.factors import Factors, before_widening, factors_of
from tvm_harness.in_tvm.fast.cpu.registers import VectorUnit
from tvm_harness.in_tvm.fast.cpu.thin_matmul import thin_matmul
from tvm_harness.in_tvm.fast.cpu.tiled_sums import STAGED, choose_tiling, tiled_sums
from tvm_harness.in_tvm.fast.patterns import PATTERN, TAKES_EPILOGUE
from tvm_harness.in_tvm.fast.products import MatrixProduct, matrix_product_of
from tvm_harness.in_tvm.fast.views import View, plain_view, views_of
from tvm_harness.in_tvm.tvm_types import PrimExpr, Size
from tvm_harness.wire.tensors import Tensor


def packed_matmul(
    unit: VectorUnit, builder: relax.BlockBuilder, call: relax.Call
) -> relax.Expr | None:
    if (product := matrix_product_of(call)) is None:
        return None
    if (factors := factors_of(unit, builder, call, column_axis=-1)) is None:
        return None
    if (thin := thin_matmul(builder, product, factors)) is not None:
        return thin
    if _is_better_transposed(builder, call, product):
        operands = (_transposed(builder, each) for each in reversed(call.args))
        swapped = builder.normalize(relax.op.matmul(*operands))
        if (other := matrix_product_of(swapped)) and (
            theirs := factors_of(unit, builder, swapped, -1)
        ):
            return _transposed(
                builder, builder.emit(_tiled(unit, builder, other, theirs, usual_width=unit.lanes))
            )
    return _tiled(unit, builder, product, factors)


def _is_better_transposed(
    builder: relax.BlockBuilder, call: relax.Call, product: MatrixProduct
) -> bool:
    """Whether it is much less work to transpose the left factor and the result than the right."""
    right = before_widening(builder, call.args[1])
    if is_constant(builder, right) or next(views_of(builder, right)).axis != right.ty.ndim - 2:
        return False
    left, result = estimated_product(product.left_sizes), estimated_product(product.sizes)
    is_plain = len(product.left_sizes) == len(product.right_sizes)
    return is_plain and 2 * (left + result) < estimated_product(product.right_sizes)


def _transposed(builder: relax.BlockBuilder, matrix: relax.Expr) -> relax.Expr:
    *batch, rows, columns = range(matrix.ty.ndim)
    return builder.emit(relax.op.permute_dims(matrix, [*batch, columns, rows]))


def _tiled(
    unit: VectorUnit,
    builder: relax.BlockBuilder,
    product: MatrixProduct,
    factors: Factors,
    usual_width: int | None = None,
) -> relax.Expr:
    """If the number of columns is symbolic, the tile is chosen for `usual_width`."""
    unit = unit.for_sums_of(factors.dtype)
    *leading, width = product.sizes
    usual = [*leading, static_size(width) or usual_width or width]
    tiling = choose_tiling(unit, usual, product.most_row_axes, spare=factors.spare_registers)
    last = factors.left.ty.ndim - 1
    whole_rows = (last, plain_view(factors.left).run)
    left = next(x for x in views_of(builder, factors.left) if (x.axis, x.run) == whole_rows)
    # Other weights are packed inside the kernel, on every run.
    is_packed_once = is_constant(builder, factors.right)
    right = plain_view(factors.right) if is_packed_once else next(views_of(builder, factors.right))

    def pack(source: te.Tensor, sizes: relax.ShapeExpr) -> te.Tensor:
        return _panels(source, right, list(sizes), tiling.columns, factors)

    def matmul(rows: te.Tensor, weights: te.Tensor, *shapes: relax.ShapeExpr) -> te.Tensor:
        sizes, left_sizes, right_sizes = map(list, shapes)
        panels = weights if is_packed_once else pack(weights, right_sizes)
        depths = [factors.steps_in(left_sizes[-1]), *factors.step]
        element = _with_whole_steps(rows, left, left_sizes, factors)

        def term(
            at: list[PrimExpr], _group: PrimExpr, column: PrimExpr, k: list[PrimExpr]
        ) -> PrimExpr:
            mine = element(*product.left_batch(at[:-1]), at[-1], flat_index(k, depths))
            panel, lane = column // tiling.columns, column % tiling.columns
            theirs = panels(*product.right_batch(at[:-1]), panel, k[0], lane, *k[1:])
            return mine.astype(factors.dtype) * theirs.astype(factors.dtype)

        return tiled_sums("matmul", sizes, depths, term, tiling, factors.dot)

    shapes = [relax.ShapeExpr(x) for x in (product.sizes, product.left_sizes, product.right_sizes)]
    if (values := folded_values(builder, factors.right)) is not None:
        packed = relax.const(_stored_panels(values, tiling.columns, factors), factors.packed_dtype)
    else:
        packed = builder.emit_te(pack, right.source, shapes[2]) if is_packed_once else right.source
    attributes = {PATTERN: TAKES_EPILOGUE}
    sums = builder.call_te(matmul, left.source, packed, *shapes, primfunc_attrs=attributes)
    return factors.without_zero_point(builder, sums)


def _with_whole_steps(
    source: te.Tensor, view: View, sizes: list[Size], factors: Factors
) -> Callable[..., PrimExpr]:
    """The elements of the left factor, with its rows padded to what one instruction reads."""

    def element(*at: PrimExpr) -> PrimExpr:
        return source(*view.index(at))

    if not factors.dot or (static_size(sizes[-1]) or 1) % factors.dot.terms == 0:
        return element

    def padded(*at: PrimExpr) -> PrimExpr:
        return tirx.if_then_else(at[-1] < sizes[-1], element(*at), factors.padding(source))

    room = [*sizes[:-1], factors.steps_in(sizes[-1]) * factors.dot.terms]
    staged = te.compute(room, padded, name="padded", attrs={STAGED: 1})
    return lambda *at: staged(*at)


def _panels(
    source: te.Tensor, view: View, sizes: list[Size], width: int, factors: Factors
) -> te.Tensor:
    *batch, depth, columns = sizes

    def element(*at: PrimExpr) -> PrimExpr:
        panel, step, lane, *within = at[len(batch) :]
        k, column = flat_index([step, *within], [depth, *factors.step]), panel * width + lane
        value = source(*view.index([*at[: len(batch)], k, column])).astype(factors.packed_dtype)
        is_inside = tirx.all(column < columns, k < depth) if within else column < columns
        return tirx.if_then_else(is_inside, value, tirx.const(0, factors.packed_dtype))

    panels = (*batch, tirx.ceildiv(columns, width), factors.steps_in(depth), width, *factors.step)
    return te.compute(panels, element, name="panels", attrs={STAGED: 1})


def _stored_panels(weights: Tensor, width: int, factors: Factors) -> Tensor:
    """Packs stored weights at once. FoldConstant would compile its kernel again for each matrix."""
    *batch, depth, columns = weights.shape
    (step,) = factors.step or (1,)
    padded = np.pad(weights, [*[(0, 0)] * len(batch), (0, -depth % step), (0, -columns % width)])
    split = padded.reshape(*batch, -1, step, padded.shape[-1] // width, width)
    panels = np.moveaxis(split, (-2, -3), (-4, -1)).astype(factors.packed_dtype, order="C")
    return panels if factors.dot else panels[..., 0]
