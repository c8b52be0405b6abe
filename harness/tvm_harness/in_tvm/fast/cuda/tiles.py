"""The tiles in which the blocks of a GPU can compute a product."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from tvm_harness.in_tvm.fast.cuda.hardware import WARP, WIDEST_LOAD, Gpu

# The side of the matrices that a tensor core multiplies.
FRAGMENT = 16
# Every tile's rows and columns divide this.
LARGEST_SIDE = 128
# The rows and the columns of a block, and then those of a thread.
_THREAD_SHAPES = (
    *((16, 16, 2, 2), (16, 32, 2, 2), (32, 16, 2, 2), (32, 32, 2, 2), (16, 64, 2, 4)),
    *((32, 32, 2, 4), (32, 32, 4, 4), (64, 16, 2, 4), (32, 64, 2, 4), (32, 64, 4, 4)),
    *((64, 32, 2, 4), (64, 32, 4, 4), (128, 16, 4, 4), (128, 32, 4, 4), (64, 64, 4, 4)),
    *((64, 64, 8, 4), (128, 64, 8, 4), (128, 64, 8, 8), (64, 128, 8, 8), (128, 128, 8, 8)),
)
# The same for a block and a warp, on tensor cores.
_WARP_SHAPES = (
    *((16, 32, 16, 16), (32, 16, 16, 16), (32, 32, 16, 16), (64, 16, 16, 16), (32, 64, 16, 32)),
    *((64, 32, 32, 16), (64, 64, 32, 32), (128, 32, 32, 32), (128, 64, 64, 32)),
    *((64, 128, 32, 64), (128, 128, 64, 64), (128, 128, 64, 32)),
)
_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_SHORTEST_PART = 48
# Single halves are loaded through registers. More than these in one step slow a thread down badly.
_MOST_GATHERED = 16
_STAGES = (1, 3)


@dataclass(frozen=True)
class ProductSizes:
    """`batch` products of a matrix of `rows` by `depth` with one of `depth` by `columns`."""

    batch: int
    rows: int
    columns: int
    depth: int
    # How many neighbouring elements of the left operand can be loaded at once.
    left_lanes: int
    on_tensor_cores: bool
    allows_async_copies: bool


@dataclass(frozen=True)
class BlockTile:
    """A block computes `rows` by `columns` results, and reads `step` terms of each at a time."""

    rows: int
    columns: int
    step: int
    # The results of one thread, or of one warp on tensor cores.
    own_rows: int
    own_columns: int
    # How many blocks share each sum. If there are several, a second kernel adds their parts.
    split: int
    # How many steps are loaded at once. More than one needs asynchronous copies.
    stages: int

    def part_of(self, depth: int) -> int:
        """The terms of a sum that one block adds, including those that pad it to whole steps."""
        return math.ceil(depth / self.split / self.step) * self.step

    def threads(self, on_tensor_cores: bool) -> int:
        workers = self.rows // self.own_rows * (self.columns // self.own_columns)
        return workers * WARP if on_tensor_cores else workers

    def shared_bytes(self, on_tensor_cores: bool) -> int:
        """An upper bound. Each row in shared memory is padded by one load, to spread the banks."""
        size = 2 if on_tensor_cores else 4
        padding = WIDEST_LOAD * (self.rows + max(self.step, self.columns))
        operands = self.stages * (size * self.step * (self.rows + self.columns) + padding)
        sums = self.rows * (4 * self.columns + WIDEST_LOAD) if on_tensor_cores else 0
        return max(operands, sums)


def possible_tiles(sizes: ProductSizes, gpu: Gpu) -> Iterator[BlockTile]:
    shapes = _WARP_SHAPES if sizes.on_tensor_cores else _THREAD_SHAPES
    steps = (16, 32, 64) if sizes.on_tensor_cores else (16, 32)
    for shape, step, split, stages in itertools.product(shapes, steps, _SPLITS, _STAGES):
        tile = BlockTile(*shape[:2], step, *shape[2:], split, stages)
        if is_possible(tile, sizes, gpu):
            yield tile


def is_possible(tile: BlockTile, sizes: ProductSizes, gpu: Gpu) -> bool:
    part = tile.part_of(sizes.depth)
    if tile.split > 1 and (part < _SHORTEST_PART or part * (tile.split - 1) >= sizes.depth):
        return False
    can_copy = gpu.has_async_copies and sizes.allows_async_copies
    if tile.stages > 1 and not (can_copy and part >= tile.step * tile.stages):
        return False
    gathered = tile.rows * tile.step // tile.threads(sizes.on_tensor_cores)
    if sizes.on_tensor_cores and sizes.left_lanes == 1 and gathered > _MOST_GATHERED:
        return False
    # Half of the shared memory leaves room for a second block, which hides the waits.
    return 2 * tile.shared_bytes(sizes.on_tensor_cores) <= gpu.shared_bytes
