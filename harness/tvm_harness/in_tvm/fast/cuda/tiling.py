"""Schedules a product: each block stages its operands in shared memory, a few steps ahead."""

import math
from dataclasses import asdict, replace

from tvm import tirx
from tvm.s_tir import Schedule
from tvm.s_tir.schedule import LoopRV, SBlockRV
from tvm.target import Target
from tvm.tirx import PrimFunc

from tvm_harness.in_tvm.fast.blocks import (
    all_blocks,
    blocks_of,
    extent_of,
    reduced_sizes,
    spatial_sizes,
)
from tvm_harness.in_tvm.fast.calls import static_size
from tvm_harness.in_tvm.fast.cuda.hardware import WARP, gpu_of
from tvm_harness.in_tvm.fast.cuda.sums import BLOCK_TILE, BY_GROUPS, plan_of
from tvm_harness.in_tvm.fast.cuda.tensor_cores import multiply_fragments, sum_by_warps
from tvm_harness.in_tvm.fast.cuda.threads import (
    BLOCK_X,
    SHARED,
    THREAD_X,
    THREAD_Y,
    inline_except,
    lanes_for,
    spread,
    unroll_inside,
)
from tvm_harness.in_tvm.fast.cuda.tile_times import ranked_tiles
from tvm_harness.in_tvm.fast.cuda.tiles import FRAGMENT, BlockTile
from tvm_harness.in_tvm.fast.products import index_like_the_sums
from tvm_harness.in_tvm.tvm_types import SBlock
from tvm_harness.wire.jobs import Changes

ASYNC_STAGES = "software_pipeline_async_stages"
_NEIGHBOURS = 12
_STORED_TOGETHER = 8
# nvcc's time grows with the unrolled code, of which a pipeline has three copies.
_UNROLLED_PRODUCTS = 512


def has_block_tile(kernel: PrimFunc) -> bool:
    return _sums_of(kernel) is not None


def _sums_of(kernel: PrimFunc) -> SBlock | None:
    return next((block for block in all_blocks(kernel) if BLOCK_TILE in block.annotations), None)


def neighbouring_tiles(kernel: PrimFunc, target: Target) -> list[Changes]:
    """The split is fixed by then, because it decides which kernels there are."""
    sums = _sums_of(kernel)
    chosen, sizes, _ = plan_of(sums)
    rows, columns = map(static_size, spatial_sizes(sums)[-2:])
    part = static_size(reduced_sizes(sums)[0])
    others = []
    for tile in ranked_tiles(sizes, gpu_of(target)):
        # A symbolic size is padded for the chosen tile alone.
        if not ((rows or tile.rows == chosen.rows) and (columns or tile.columns == chosen.columns)):
            continue
        if part is None:
            fits = (tile.step, tile.stages) == (chosen.step, chosen.stages)
        else:
            fits = part % tile.step == 0 and part >= tile.step * tile.stages
        if fits and tile.split == chosen.split and tile != chosen:
            others.append(asdict(tile))
    return others[:_NEIGHBOURS]


def schedule_product(kernel: PrimFunc, _target: Target, changes: Changes) -> Schedule | None:
    # TVM's checks cannot always prove that the padded blocks cover what is read from them.
    schedule = Schedule(kernel, error_render_level="none", enable_check=False)
    if not inline_except(schedule, _needs_its_own_loops):
        return None
    tile, sizes, layout = plan_of(_sums_of(kernel))
    tile = replace(tile, **changes)
    if layout.groups > 1:
        schedule.reverse_compute_inline(blocks_of(schedule)[-1])
    if len(found := blocks_of(schedule)) != 4:
        return None
    left, right = sorted(found[:2], key=lambda block: schedule.get(block).name_hint)
    sums, result = found[2:]
    for name in list(schedule.get(sums).annotations):
        schedule.unannotate(sums, name)
    for operand in (left, right):
        _as_shared_matrix(schedule, operand)
    columns = static_size(spatial_sizes(schedule.get(result))[-1]) or 1
    if layout.groups == 1:
        index_like_the_sums(schedule, result, layout.row_axes, layout.groups)

    is_transposed = layout.is_right_transposed
    if sizes.on_tensor_cores:
        threads = {THREAD_Y: tile.threads(on_tensor_cores=True) // WARP, THREAD_X: WARP}
        grid = _through_shared_memory(schedule, sums, result, tile, threads, columns)
        sums, steps = sum_by_warps(schedule, sums, tile, is_transposed)
    else:
        threads = {THREAD_Y: tile.rows // tile.own_rows, THREAD_X: tile.columns // tile.own_columns}
        grid = _from_registers(schedule, sums, result, tile, is_transposed, columns)
        steps = _sum_by_threads(schedule, sums, tile)
    # Each row is padded by one load wherever a warp reads several rows at once, to use all banks.
    padding = 8 if sizes.on_tensor_cores else 4
    _stage(schedule, left, steps, threads, padding)
    _stage(
        schedule, right, steps, threads, padding if sizes.on_tensor_cores or is_transposed else 0
    )
    # Only the first axis of a grid is long enough for any size.
    schedule.bind(schedule.fuse(*grid), BLOCK_X)
    start = schedule.decompose_reduction(sums, steps)
    if sizes.on_tensor_cores:
        multiply_fragments(schedule, start, sums, is_transposed)
    if tile.stages > 1:
        schedule.annotate(steps, "software_pipeline_stage", [0, 0, tile.stages - 1])
        schedule.annotate(steps, "software_pipeline_order", [0, 1, 2])
        schedule.annotate(steps, ASYNC_STAGES, [0])
    return schedule


def _needs_its_own_loops(schedule: Schedule, block: SBlockRV) -> bool:
    if schedule.get(block).name_hint == BY_GROUPS:
        return True
    consumers = (schedule.get(each) for each in schedule.get_consumers(block))
    return any(BLOCK_TILE in each.annotations for each in consumers)


def _as_shared_matrix(schedule: Schedule, operand: SBlockRV) -> None:
    """The block keeps its axis for the lanes of a load, but its buffer loses it."""
    sizes = spatial_sizes(schedule.get(operand))
    as_matrix = tirx.IndexMap.from_func(
        lambda *at: [*at[:-2], at[-2] * sizes[-1] + at[-1]], ndim=len(sizes), index_dtype="int64"
    )
    schedule.transform_layout(operand, ("write", 0), as_matrix, assume_injective_transform=True)
    schedule.set_scope(operand, 0, SHARED)


def _stage(
    schedule: Schedule, operand: SBlockRV, steps: LoopRV, threads: dict[str, int], padding: int
) -> None:
    """All the threads copy each step's part of an operand to shared memory."""
    schedule.compute_at(operand, steps, preserve_unit_loops=True)
    *_, rows, loads, lane = schedule.get_loops(operand)
    schedule.vectorize(lane)
    schedule.unroll(spread(schedule, [rows, loads], threads))
    if padding:
        schedule.storage_align(operand, 0, axis=-2, factor=FRAGMENT, offset=padding)


def _into_tiles(schedule: Schedule, result: SBlockRV, tile: BlockTile) -> list[LoopRV]:
    """It returns the loops over the tiles. Those over one tile's rows and columns follow them."""
    *batch, rows, columns = schedule.get_loops(result)
    block_row, row = schedule.split(rows, [None, tile.rows])
    block_column, column = schedule.split(columns, [None, tile.columns])
    schedule.reorder(block_row, block_column, row, column)
    return [*batch, block_row, block_column]


def _from_registers(
    schedule: Schedule,
    sums: SBlockRV,
    result: SBlockRV,
    tile: BlockTile,
    is_right_transposed: bool,
    columns: int,
) -> list[LoopRV]:
    """Each thread stores the results of its own sums. It returns the loops over the tiles."""
    blocks = [result]
    if len(schedule.get(result).reads) > 1:
        # Nothing is stored until all is loaded, so that the loads need not wait for each other.
        rank = len(schedule.get(result).iter_vars)
        same = tirx.IndexMap.from_func(lambda *at: at, ndim=rank, index_dtype="int64")
        blocks.insert(0, schedule.reindex_cache_write(result, 0, "local", same))
    grid = _into_tiles(schedule, blocks[0], tile)
    *_, row, column = schedule.get_loops(blocks[0])
    # Neighbouring threads read neighbouring vectors of the right operand, or else its next rows.
    width = 1 if is_right_transposed else min(tile.own_columns, 4)
    thread_row, own_row = schedule.split(row, [None, tile.own_rows])
    factors = [None, tile.columns // tile.own_columns, width]
    far_column, thread_column, own_column = schedule.split(column, factors)
    schedule.reorder(far_column, thread_row, thread_column, own_row, own_column)
    schedule.bind(far_column, "vthread.x")
    schedule.bind(thread_row, THREAD_Y)
    schedule.bind(thread_column, THREAD_X)
    schedule.set_scope(sums, 0, "local")
    for block in (*blocks[1:], sums):
        schedule.compute_at(block, thread_column, preserve_unit_loops=True)
    for block in blocks:
        *_, row, column = schedule.get_loops(block)
        lanes = lanes_for(schedule.get(block), math.gcd(columns, width))
        vector, lane = schedule.split(column, [None, lanes])
        schedule.unroll(row)
        schedule.unroll(vector)
        schedule.vectorize(lane)
    return grid


def _sum_by_threads(schedule: Schedule, sums: SBlockRV, tile: BlockTile) -> LoopRV:
    """It returns the loop over the steps."""
    *_, rows, columns, k = schedule.get_loops(sums)
    terms = min(tile.step, _UNROLLED_PRODUCTS // (tile.own_rows * tile.own_columns))
    steps, rounds, within = schedule.split(k, [None, tile.step // terms, terms])
    schedule.reorder(steps, rounds, within, rows, columns)
    for loop in (within, rows, columns):
        schedule.unroll(loop)
    unroll_inside(schedule, within, 0)
    return steps


def _through_shared_memory(
    schedule: Schedule,
    sums: SBlockRV,
    result: SBlockRV,
    tile: BlockTile,
    threads: dict[str, int],
    columns: int,
) -> list[LoopRV]:
    """All the threads store a tile's results together. It returns the loops over the tiles."""
    grid = _into_tiles(schedule, result, tile)
    schedule.set_scope(sums, 0, SHARED)
    schedule.compute_at(sums, grid[-1], preserve_unit_loops=True)
    lanes = lanes_for(schedule.get(result), columns)
    rest = spread(schedule, schedule.get_loops(result)[-2:], threads, lanes)
    together = math.gcd(extent_of(schedule, rest) or 1, _STORED_TOGETHER)
    schedule.unroll(schedule.split(rest, [None, together])[1])
    return grid
