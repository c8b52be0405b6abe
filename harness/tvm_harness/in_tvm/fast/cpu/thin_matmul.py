"""Lowers a matrix product with very few rows or columns, which reads its larger factor only once.

Packing that factor would take longer than the product does.
"""

from dataclasses import replace

from tvm import relax, te

from tvm_harness.in_tvm.fast.calls import is_constant, static_size
from tvm_harness.in_tvm.fast.cpu.factors import Factors, before_widening
from tvm_harness.in_tvm.fast.cpu.registers import MIN_LANES
from tvm_harness.in_tvm.fast.patterns import PATTERN, TAKES_EPILOGUE
from tvm_harness.in_tvm.fast.products import MatrixProduct
from tvm_harness.in_tvm.fast.views import plain_view, transposed, views_of
from tvm_harness.in_tvm.tvm_types import PrimExpr


def thin_matmul(
    builder: relax.BlockBuilder, product: MatrixProduct, factors: Factors
) -> relax.Expr | None:
    left, right, dtype = before_widening(builder, factors.left), factors.right, factors.dtype
    is_narrow = (static_size(product.sizes[-1]) or MIN_LANES) < MIN_LANES
    is_one_row = all(static_size(size) == 1 for size in product.row_sizes)
    if not is_narrow and (not is_one_row or is_constant(builder, right)):
        return None
    terms, columns = right.ty.ndim - 2, right.ty.ndim - 1
    # The vectors of a few columns lie along the terms.
    axes = [terms] if is_narrow else [terms, columns]
    right_view = next((view for view in views_of(builder, right) if view.axis in axes), None)
    if right_view is None:
        order = [*range(terms), columns, terms]
        copy = builder.emit(relax.op.permute_dims(right, order))
        right_view = transposed(plain_view(copy), order)
    if str(right.ty.dtype) == "int32" and factors.packed_dtype != "int32":
        narrow = builder.emit(relax.op.astype(right_view.source, factors.packed_dtype))
        right_view = replace(right_view, source=narrow)
    left_view = next(view for view in views_of(builder, left) if view.axis == left.ty.ndim - 1)

    def matmul(rows: te.Tensor, weights: te.Tensor, shape: relax.ShapeExpr) -> te.Tensor:
        *sizes, depth = shape
        k = te.reduce_axis((0, depth), name="k")

        def total(*at: PrimExpr) -> PrimExpr:
            *batch, row, column = at
            mine = rows(*left_view.index([*product.left_batch(batch), row, k.var]))
            theirs = weights(*right_view.index([*product.right_batch(batch), k.var, column]))
            return te.sum(mine.astype(dtype) * theirs.astype(dtype), axis=k)

        return te.compute(sizes, total, name="matmul")

    shape = relax.ShapeExpr([*product.sizes, product.left_sizes[-1]])
    arguments = (left_view.source, right_view.source, shape)
    sums = builder.call_te(matmul, *arguments, primfunc_attrs={PATTERN: TAKES_EPILOGUE})
    return factors.without_zero_point(builder, sums)
