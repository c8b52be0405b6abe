"""Defines the sums of a convolution or a matrix product, in the form that its schedule needs."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from functools import reduce
from typing import Any

import tvm
from tvm import relax, te, tirx

from tvm_harness.in_tvm.fast.blocks import estimated_product
from tvm_harness.in_tvm.fast.calls import digits_of, sizes_of, static_size, static_sizes
from tvm_harness.in_tvm.fast.cuda.tiles import LARGEST_SIDE, BlockTile, ProductSizes
from tvm_harness.in_tvm.fast.products import place_among_sums, round_up
from tvm_harness.in_tvm.tvm_types import PrimExpr, SBlock, Size
from tvm_harness.wire.build_spec import OWN_FORM

# Annotations of the block of sums. They hold its `BlockTile`, `ProductSizes` and `SumsLayout`.
BLOCK_TILE, _SIZES, _LAYOUT = "fast_block_tile", "fast_sizes", "fast_layout"
BY_GROUPS = "by_groups"

# An index into an operand's source, and the conditions without which the element is zero.
Element = tuple[Sequence[PrimExpr], list[PrimExpr]]


@dataclass(frozen=True)
class Term:
    """One multiplication of a product."""

    # The index of its result, without the last axis.
    at: Sequence[PrimExpr]
    group: PrimExpr
    # Its column within the group, and its place in the sum.
    column: PrimExpr
    k: PrimExpr


@dataclass(frozen=True)
class Factor:
    """One of the two operands of a product."""

    source: relax.Expr
    element: Callable[[te.Tensor, Term], Element]
    # How many neighbours can be loaded at once, and whether they are terms of one sum.
    lanes: int
    is_along_depth: bool = True


@dataclass(frozen=True)
class Product:
    name: str
    dtype: str
    # The result's sizes, and the axes that `place_among_sums` flattens and splits.
    sizes: list[Size]
    row_axes: int
    groups: int
    depth: Size
    left: Factor
    right: Factor

    @property
    def batch(self) -> list[Size]:
        return self.sizes[: -1 - self.row_axes]

    @property
    def row_sizes(self) -> list[Size]:
        return self.sizes[-1 - self.row_axes : -1]

    @property
    def columns(self) -> Size:
        return self.sizes[-1] // self.groups

    @property
    def sum_dtype(self) -> str:
        return "float32" if self.dtype == "float16" else self.dtype

    def estimated_sizes(self, on_tensor_cores: bool) -> ProductSizes:
        return ProductSizes(
            batch=estimated_product(self.batch) * self.groups,
            rows=estimated_product(self.row_sizes),
            columns=estimated_product([self.columns]),
            depth=estimated_product([self.depth]),
            left_lanes=self.left.lanes,
            on_tensor_cores=on_tensor_cores,
            allows_async_copies=all(map(self._can_be_copied, (self.left, self.right))),
        )

    def _can_be_copied(self, operand: Factor) -> bool:
        """An asynchronous copy moves at least four bytes, and TVM gives it a 32-bit offset."""
        size = tvm.DataType(self.dtype).bits // 8
        shape = static_sizes(sizes_of(operand.source))
        return operand.lanes * size >= 4 and shape is not None and math.prod(shape) * size < 2**31


@dataclass(frozen=True)
class SumsLayout:
    row_axes: int
    groups: int
    # Whether the right operand is staged with one row for each column of the result.
    is_right_transposed: bool


def plan_of(sums: SBlock) -> tuple[BlockTile, ProductSizes, SumsLayout]:
    def numbers(name: str) -> list[Any]:
        return list(map(int, sums.annotations[name]))

    return (
        BlockTile(*numbers(BLOCK_TILE)),
        ProductSizes(*numbers(_SIZES)),
        SumsLayout(*numbers(_LAYOUT)),
    )


def plain_sums(product: Product, left: te.Tensor, right: te.Tensor) -> te.Tensor:
    """For a product with too few rows or columns to fill a tile."""
    k = te.reduce_axis((0, product.depth), name="k")

    def total(*at: PrimExpr) -> PrimExpr:
        group, column = group_and_column(at[-1], product.groups, product.columns)
        term = Term(at[:-1], group, column, k.var)
        first = _or_zero(left, *product.left.element(left, term)).astype(product.sum_dtype)
        second = _or_zero(right, *product.right.element(right, term)).astype(product.sum_dtype)
        return te.sum(first * second, axis=k)

    sums = te.compute(product.sizes, total, name="sums")
    return te.compute(product.sizes, lambda *at: sums(*at).astype(product.dtype), name=product.name)


def staged_sums(
    product: Product, sizes: ProductSizes, tile: BlockTile, left: te.Tensor, right: te.Tensor
) -> te.Tensor:
    """With a split, the result has a first axis whose parts are still to be added up.

    Both operands are staged, and padded with zeros to whole tiles, so no sum needs a bounds check.
    """
    if (depth := static_size(product.depth)) is None:
        part = round_up(product.depth, tile.step)
    else:
        part = tile.part_of(depth)
    rows = reduce(operator.mul, product.row_sizes)
    outer = [*product.batch, *([product.groups] if product.groups > 1 else [])]
    padded_rows = _padded(rows, tile.rows)
    padded_columns = _padded(product.columns, tile.columns)
    is_transposed = product.right.is_along_depth

    def term_at(at: Sequence[PrimExpr], row: PrimExpr, column: PrimExpr, k: PrimExpr) -> Term:
        group = at[len(product.batch)] if product.groups > 1 else 0
        place = [*at[: len(product.batch)], *digits_of(row, product.row_sizes)]
        return Term(place, group, column, k)

    def left_element(at: Sequence[PrimExpr], row: PrimExpr, k: PrimExpr) -> Element:
        index, is_inside = product.left.element(left, term_at(at, row, 0, k))
        return index, [row < rows, k < product.depth, *is_inside]

    def right_element(at: Sequence[PrimExpr], first: PrimExpr, second: PrimExpr) -> Element:
        k, column = (second, first) if is_transposed else (first, second)
        index, _ = product.right.element(right, term_at(at, 0, column, k))
        # A load that starts within the columns ends within their padding.
        return index, [column < product.columns, k < product.depth]

    terms = part * tile.split
    right_sizes = [padded_columns, terms] if is_transposed else [terms, padded_columns]
    lefts = _staged("left", left, product.left.lanes, [*outer, padded_rows, terms], left_element)
    rights = _staged("right", right, product.right.lanes, [*outer, *right_sizes], right_element)
    parts = [tile.split] if tile.split > 1 else []
    k = te.reduce_axis((0, part), name="k")

    def total(*at: PrimExpr) -> PrimExpr:
        term = at[0] * part + k.var if parts else k.var
        *batch, row, column = at[len(parts) :]
        factor = rights(*batch, column, term) if is_transposed else rights(*batch, term, column)
        wide = product.sum_dtype
        return te.sum(lefts(*batch, row, term).astype(wide) * factor.astype(wide), axis=k)

    layout = SumsLayout(product.row_axes, product.groups, is_transposed)
    plan = {
        BLOCK_TILE: astuple(tile),
        _SIZES: astuple(sizes),
        _LAYOUT: astuple(layout),
        OWN_FORM: (),
    }
    attrs = {name: list(map(int, fields)) for name, fields in plan.items()}
    sums = te.compute(
        [*parts, *outer, padded_rows, padded_columns], total, name="sums", attrs=attrs
    )
    if product.groups > 1:
        # TVM does not simplify the division of a channel by the size of its group. So the result
        # is inlined into this block, which has an axis for the groups.
        padded = sums
        sums = te.compute(
            [*parts, *outer, rows, product.columns], lambda *at: padded(*at), name=BY_GROUPS
        )
    result_sizes = [*parts, *product.sizes]

    def result(*at: PrimExpr) -> PrimExpr:
        value = sums(*place_among_sums(at, result_sizes, product.row_axes, product.groups))
        return value if parts else value.astype(product.dtype)

    return te.compute(result_sizes, result, name=product.name)


def add_up(parts: te.Tensor, dtype: str) -> te.Tensor:
    """It adds in a fixed order, and is no reduction, so the next operators fuse with it."""
    count, *sizes = parts.shape

    def total(*at: PrimExpr) -> PrimExpr:
        return reduce(operator.add, (parts(n, *at) for n in range(int(count)))).astype(dtype)

    return te.compute(sizes, total, name="add_up")


def group_and_column(channel: PrimExpr, groups: int, columns: Size) -> list[PrimExpr]:
    return digits_of(channel, [groups, columns]) if groups > 1 else [0, channel]


def _padded(size: Size, side: int) -> Size:
    """A fixed size suits any tile. TVM cannot prove that of a symbolic one, and adds checks."""
    return round_up(size, side if static_size(size) is None else LARGEST_SIDE)


def _staged(
    name: str,
    source: te.Tensor,
    lanes: int,
    sizes: list[Size],
    element: Callable[[Sequence[PrimExpr], PrimExpr, PrimExpr], Element],
) -> Callable[..., PrimExpr]:
    """The lanes of a load get their own axis, or TVM cannot prove that they share a condition."""
    longer = [axis for axis, size in enumerate(source.shape) if static_size(size) != 1]

    def lane_of_a_load(*at: PrimExpr) -> PrimExpr:
        *outer, row, load, lane = at
        first, is_inside = element(outer, row, load * lanes)
        index = [each + lane if [axis] == longer[-1:] else each for axis, each in enumerate(first)]
        return _or_zero(source, index, is_inside)

    staged = te.compute([*sizes[:-1], sizes[-1] // lanes, lanes], lane_of_a_load, name=name)
    return lambda *at: staged(*at[:-1], at[-1] // lanes, at[-1] % lanes)


def _or_zero(source: te.Tensor, index: Sequence[PrimExpr], is_inside: list[PrimExpr]) -> PrimExpr:
    """TVM makes an asynchronous copy only of a load with at most one condition around it."""
    if not is_inside:
        return source(*index)
    return tirx.if_then_else(tirx.all(*is_inside), source(*index), tirx.const(0, str(source.dtype)))
