"""Lists the changes to a computed schedule that tuning tries, the most promising first."""

import math

from tvm import tirx
from tvm.target import Target
from tvm.tirx import PrimFunc

from tvm_harness.in_tvm.fast.blocks import nodes_in, reduced_sizes, spatial_sizes
from tvm_harness.in_tvm.fast.calls import static_size, static_sizes
from tvm_harness.in_tvm.fast.cpu.registers import (
    MAX_TILE_ROWS,
    VectorUnit,
    tiles_that_fit,
    vector_unit_of,
)
from tvm_harness.in_tvm.fast.cpu.tiled_sums import DOT_PRODUCT
from tvm_harness.in_tvm.fast.cpu.tiling import tiled_blocks, tiling_of
from tvm_harness.in_tvm.tvm_types import SBlock
from tvm_harness.wire.jobs import Changes

_ROW_CHOICES = 4
_TILES_PER_BLOCK = (8, 32)
_THREADS: list[Changes] = [{"is_parallel": False}, {"is_parallel": True}]


def changes_to_nests(_kernel: PrimFunc, _target: Target) -> list[Changes]:
    return [{"vectors": 2}, {"vectors": 4}, {"vectors": 1}, *_THREADS]


def changes_to_tiles(kernel: PrimFunc, target: Target) -> list[Changes]:
    return [*_tile_changes(tiled_blocks(kernel)[0], vector_unit_of(target)), *_THREADS]


def _tile_changes(sums: SBlock, unit: VectorUnit) -> list[Changes]:
    tiling = tiling_of(sums)
    depths = static_sizes(reduced_sizes(sums)) or [1]
    changes: list[Changes] = [{"rows_outside": True}, {"rows_outside": False}]
    depth = depths[-2 if DOT_PRODUCT in sums.annotations and len(depths) > 1 else -1]
    changes += [{"unroll": step} for step in (4, 2) if depth % step == 0]
    # Only sums whose rows are clamped have room for another tile.
    if (room := static_size(spatial_sizes(sums)[-2])) is None or not nodes_in(sums.body, tirx.Min):
        return changes
    rows = room - MAX_TILE_ROWS
    fitting = [
        tile.rows for tile in tiles_that_fit(unit, spare=-1) if tile.vectors == tiling.vectors
    ]
    others = [count for count in reversed(fitting) if count != tiling.rows and count <= rows]
    # Among the larger tiles, those that waste the fewest rows come first.
    others = sorted(
        others[: 2 * _ROW_CHOICES], key=lambda count: math.ceil(rows / count) * (count + 1)
    )
    changes += [{"rows": count} for count in others[:_ROW_CHOICES]]
    return changes + [
        {"tiles_per_block": n} for n in _TILES_PER_BLOCK if 2 * n * tiling.rows <= rows
    ]
