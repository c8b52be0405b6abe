"""Lowers a matrix product to tiled sums over packed weights."""

import math

import numpy as np
from tvm import relax, te, tirx

from tvm_harness.in_tvm.fast.calls import (
    flat_index,
    is_constant,
    static_size,
    stored_values,
)
from tvm_harness.in_tvm.fast.cpu.integers import fits_16_bits, pair_intrinsic
from tvm_harness.in_tvm.fast.cpu.registers import (
    MIN_LANES,
    VectorUnit,
)
from tvm_harness.in_tvm.fast.cpu.tiled_sums import (
    STAGED,
    choose_tiling,
    tiled_sums,
)
from tvm_harness.in_tvm.fast.patterns import PATTERN, TAKES_EPILOGUE
from tvm_harness.in_tvm.fast.products import matrix_product_of
from tvm_harness.in_tvm.tvm_types import PrimExpr
from tvm_harness.wire.tensors import Tensor


def packed_matmul(
    unit: VectorUnit, builder: relax.BlockBuilder, call: relax.Call
) -> relax.Expr | None:
    if (product := matrix_product_of(call)) is None:
        return None
    sizes = product.sizes
    dtype = str(call.ty.dtype)
    left, right = call.args
    if dtype not in ("float32", "int32") or any(str(x.ty.dtype) != dtype for x in call.args):
        return None
    if (static_size(sizes[-1]) or MIN_LANES) < MIN_LANES:
        return None
    is_narrow = dtype == "int32" and all(fits_16_bits(builder, each) for each in call.args)
    # x86 multiplies two neighbouring 16-bit integers, and adds the products, in one instruction.
    is_paired = is_narrow and unit.is_x86 and (static_size(product.left_sizes[-1]) or 1) % 2 == 0
    step = (2,) if is_paired else ()
    stored = "int16" if is_narrow else dtype
    tiling = choose_tiling(unit, sizes, product.most_row_axes, spare=int(is_narrow))
    if is_paired:
        pair_intrinsic(tiling.lanes)  # tuning records refer to it

    # Other weights are packed inside the kernel, on every run.
    is_packed_once = is_constant(builder, right)

    def pack(source: te.Tensor) -> te.Tensor:
        *batch, depth, columns = source.shape

        def element(*at: PrimExpr) -> PrimExpr:
            panel, k, lane, *within = at[len(batch) :]
            column = panel * tiling.columns + lane
            value = source(*at[: len(batch)], flat_index([k, *within], [depth, *step]), column)
            return tirx.if_then_else(column < columns, value.astype(stored), tirx.const(0, stored))

        count = tirx.ceildiv(columns, tiling.columns)
        panels = (*batch, count, depth // math.prod(step), tiling.columns, *step)
        return te.compute(panels, element, name="panels", attrs={STAGED: 1})

    def matmul(rows: te.Tensor, weights: te.Tensor, shape: relax.ShapeExpr) -> te.Tensor:
        panels = weights if is_packed_once else pack(weights)
        depths = [rows.shape[-1] // math.prod(step), *step]

        def term(
            at: list[PrimExpr], _group: PrimExpr, column: PrimExpr, k: list[PrimExpr]
        ) -> PrimExpr:
            mine = product.left_batch(at[:-1])
            theirs = product.right_batch(at[:-1])
            panel = column // tiling.columns
            lane = column % tiling.columns
            factor = panels(*theirs, panel, k[0], lane, *k[1:]).astype(dtype)
            return rows(*mine, at[-1], flat_index(k, depths)).astype(dtype) * factor

        return tiled_sums("matmul", list(shape), depths, term, tiling)

    left = builder.emit(relax.op.astype(left, stored)) if is_narrow else left
    if not is_narrow and (values := stored_values(right)) is not None:
        packed = relax.const(_panels_of(values, tiling.columns), dtype)
    else:
        packed = builder.emit_te(pack, right) if is_packed_once else right
    return builder.call_te(
        matmul, left, packed, call.ty.shape, primfunc_attrs={PATTERN: TAKES_EPILOGUE}
    )


def _panels_of(weights: Tensor, width: int) -> Tensor:
    """Packs stored weights at once. FoldConstant would compile its kernel again for each matrix."""
    padded = np.pad(weights, [*[(0, 0)] * (weights.ndim - 1), (0, -weights.shape[-1] % width)])
    return padded.reshape(*weights.shape[:-1], -1, width).swapaxes(-2, -3).copy()
