"""Defines the sums of a convolution or a matrix product, padded to whole tiles.

The padding leaves the innermost loop with no remainder at any size. The weights are read from
panels, each of which holds one tile's columns in the order in which they are read.
"""

from collections.abc import Callable
from dataclasses import astuple, dataclass
from functools import reduce

from tvm import te, tirx

from tvm_harness.in_tvm.fast.calls import (
    digits_of,
    static_size,
)
from tvm_harness.in_tvm.fast.cpu.dot_products import DotProduct, tensor_intrinsic
from tvm_harness.in_tvm.fast.cpu.registers import (
    MAX_TILE_ROWS,
    MIN_LANES,
    VectorUnit,
    best_tile,
    tiles_that_fit,
)
from tvm_harness.in_tvm.fast.products import place_among_sums, round_up
from tvm_harness.in_tvm.tvm_types import PrimExpr, Size

# Block annotations for the schedule. The first is on the sums, and holds a `Tiling`.
TILING, STAGED = "fast_tiling", "fast_staged"
# On the sums too: the tensor intrinsic that adds up the terms of their last axis.
DOT_PRODUCT = "fast_dot_product"
# So much stays in the second-level cache of any current core, beside the other operand.
CACHED_BYTES = 192 * 1024
# Axes are flattened into one axis of rows until it is this long.
_ENOUGH_ROWS = 100


@dataclass(frozen=True)
class Tiling:
    rows: int
    vectors: int
    lanes: int
    # How many axes of the result, before its last, are flattened into the rows.
    row_axes: int
    # The last axis of the result is split into this many groups, each with its own columns.
    groups: int = 1

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


def choose_tiling(
    unit: VectorUnit, sizes: list[Size], most_axes: int, groups: int = 1, spare: int = 0
) -> Tiling:
    """Up to `most_axes` axes of the result, before its last, can be flattened into the rows."""
    row_axes = 1
    rows = static_size(sizes[-2])
    while rows and rows < _ENOUGH_ROWS and row_axes < most_axes:
        if (outer := static_size(sizes[-2 - row_axes])) is None:
            break
        row_axes += 1
        rows *= outer
    lanes, vectors = unit.lanes, None
    if (width := static_size(sizes[-1])) is not None:
        # Half a register is enough for so few columns, and needs less padding.
        while lanes > MIN_LANES and lanes >= 2 * width // groups:
            lanes //= 2
        vectors = -(-(width // groups) // lanes)
    tile = best_tile(tiles_that_fit(unit, spare), rows, vectors)
    return Tiling(tile.rows, tile.vectors, lanes, row_axes, groups)


def depthwise_tiling(unit: VectorUnit, sizes: list[Size]) -> Tiling:
    """Its columns share no input, so wider tiles gain nothing."""
    tiles = [tile for tile in tiles_that_fit(unit, spare=2) if tile.vectors == 1]
    return Tiling(best_tile(tiles, static_size(sizes[-2]), 1).rows, 1, unit.lanes, 1)


def tiled_sums(
    name: str,
    sizes: list[Size],
    depths: list[Size],
    term: Callable[[list[PrimExpr], PrimExpr, PrimExpr, list[PrimExpr]], PrimExpr],
    tiling: Tiling,
    dot: DotProduct | None,
    has_whole_tiles: bool = False,
) -> te.Tensor:
    """`term` takes a row's coordinates, a group, a column, and an index for each of `depths`.

    With `has_whole_tiles`, it also takes the rows by which the last tile exceeds the result.
    """
    count = len(sizes) - 1 - tiling.row_axes
    batch = sizes[:count]
    row_sizes = sizes[count:-1]
    rows = reduce(lambda product, size: product * size, row_sizes)
    groups = [tiling.groups] if tiling.groups > 1 else []
    k = [te.reduce_axis((0, depth), name=f"k{n}") for n, depth in enumerate(depths)]

    def total(*at: PrimExpr) -> PrimExpr:
        # A tile that reaches past the last row computes that row again.
        row = digits_of(at[-2] if has_whole_tiles else tirx.min(at[-2], rows - 1), row_sizes)
        group = at[count] if groups else 0
        return te.sum(term([*at[:count], *row], group, at[-1], [each.var for each in k]), axis=k)

    # At a fixed size there is room for any tile, so that tuning can change its rows.
    takes_any_tile = static_size(rows) and not has_whole_tiles
    room = rows + MAX_TILE_ROWS if takes_any_tile else round_up(rows, tiling.rows)
    padded = (*batch, *groups, room, round_up(sizes[-1] // tiling.groups, tiling.columns))
    annotations: dict[str, object] = {TILING: list(astuple(tiling))}
    if dot:
        annotations[DOT_PRODUCT] = tensor_intrinsic(dot, tiling.lanes)
    sums = te.compute(padded, total, name=f"{name}_sums", attrs=annotations)

    def result(*at: PrimExpr) -> PrimExpr:
        return sums(*place_among_sums(at, sizes, tiling.row_axes, tiling.groups))

    return te.compute(sizes, result, name=name)
