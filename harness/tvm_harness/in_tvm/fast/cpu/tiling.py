"""Schedules a packed convolution or matrix product: each tile of sums stays in registers."""

import math

from tvm.s_tir import Schedule
from tvm.s_tir.schedule import SBlockRV
from tvm.tirx import PrimFunc

from tvm_harness.in_tvm.fast.blocks import (
    LOAD,
    TYPICAL_SIZE,
    all_blocks,
    buffer_of,
    estimated_product,
    extent_of,
    nodes_in,
    reduced_sizes,
    spatial_sizes,
    work_of,
)
from tvm_harness.in_tvm.fast.calls import static_sizes
from tvm_harness.in_tvm.fast.cpu.bands import pad_in_bands
from tvm_harness.in_tvm.fast.cpu.loops import (
    Choices,
    can_be_vectorized,
    in_blocks,
    parallelize,
    vectorize_loop,
    vectors_for,
)
from tvm_harness.in_tvm.fast.cpu.prefetching import PREFETCHES
from tvm_harness.in_tvm.fast.cpu.single_rows import MAY_HAVE_ONE_ROW
from tvm_harness.in_tvm.fast.cpu.tiled_sums import CACHED_BYTES, DOT_PRODUCT, TILING, Tiling
from tvm_harness.in_tvm.fast.products import index_like_the_sums
from tvm_harness.in_tvm.tvm_types import SBlock


def tiled_blocks(kernel: PrimFunc) -> list[SBlock]:
    return [block for block in all_blocks(kernel) if TILING in block.annotations]


def tiling_of(body: SBlock) -> Tiling:
    return Tiling(*map(int, body.annotations[TILING]))


def schedule_tiles(
    schedule: Schedule, sums: SBlockRV, result: SBlockRV, choices: Choices, has_threads: bool = True
) -> None:
    """`result` reads the sums, and includes the operators that were fused after them."""
    body = schedule.get(sums)
    tiling = tiling_of(body)
    depths = reduced_sizes(body)
    index_like_the_sums(schedule, result, tiling.row_axes, tiling.groups)
    if tiling.groups > 1:
        # TVM does not simplify the division of a channel by the size of its group.
        read = [buffer_of(region) for region in schedule.get(result).reads]
        number = next(n for n, each in enumerate(read) if each.same_as(buffer_of(body.writes[0])))
        schedule.annotate_buffer_access(result, number, "read", lambda *at: list(at))
    *batch, rows, columns = schedule.get_loops(result)
    width = extent_of(schedule, columns)
    has_symbolic_rows = extent_of(schedule, rows) is None
    row_tiles, row = schedule.split(rows, [None, choices.rows or tiling.rows])
    panels, column = schedule.split(columns, [None, tiling.columns])

    # Whichever operand is read in the inner loop is read again and again, so it must be cached.
    cached = CACHED_BYTES // (4 * estimated_product(depths) * tiling.columns)
    count = extent_of(schedule, panels) or TYPICAL_SIZE // tiling.columns
    rows_outside = count <= cached if choices.rows_outside is None else choices.rows_outside
    streamed = None
    if choices.tiles_per_block:
        blocks, tiles = in_blocks(schedule, row_tiles, choices.tiles_per_block)
        outer = [blocks, panels, tiles]
    elif rows_outside:
        outer = [row_tiles, panels]
    else:
        blocks, panels = in_blocks(schedule, panels, cached if choices.rows_outside is None else 1)
        outer = [blocks, row_tiles, panels]
        streamed = static_sizes([schedule.get(loop).extent for loop in (row_tiles, panels)])
    schedule.reorder(*outer, row, column)
    schedule.compute_at(sums, outer[-1], preserve_unit_loops=True)
    for_threads = [*batch, *outer]
    is_an_image = len(batch) > 1 + (tiling.groups > 1)
    if is_an_image and (bands := pad_in_bands(schedule, sums, batch[1], tiling.lanes)):
        for_threads = [batch[0], bands]

    *_, row_in_tile, column_in_tile = schedule.get_loops(sums)[: -len(depths)]
    steps = list(schedule.get_loops(sums)[-len(depths) :])
    intrinsic = body.annotations.get(DOT_PRODUCT)
    within = [steps.pop()] if intrinsic else []
    if choices.unroll > 1:
        steps += schedule.split(steps.pop(), [None, choices.unroll])
        schedule.unroll(steps[-1])
    vector, lane = schedule.split(column_in_tile, [None, tiling.lanes])
    schedule.reorder(*steps, row_in_tile, vector, lane, *within)
    schedule.unroll(row_in_tile)
    schedule.unroll(vector)
    if not intrinsic:
        schedule.vectorize(lane)
    if can_be_vectorized(schedule.get(result)):
        # LLVM handles a vector of bytes well only if its length is a power of two.
        is_wide = vectors_for(schedule.get(result)) > 1 and (width or 1) % tiling.columns == 0
        is_wide &= tiling.vectors != 3 or not intrinsic
        vectorize_loop(schedule, column, tiling.columns if is_wide else tiling.lanes)
    if has_threads:
        parallelize(schedule, for_threads, work_of(body) // tiling.lanes, choices)
    start = schedule.decompose_reduction(sums, steps[0])
    if intrinsic:
        schedule.vectorize(schedule.get_loops(start)[-1])
        schedule.tensorize(lane, str(intrinsic))
    elif streamed and streamed[0] > 1 and _reads_stored_weights(schedule, sums):
        tile = [choices.rows or tiling.rows, tiling.columns]
        schedule.annotate(steps[-1], PREFETCHES, [*tile, *streamed])
    elif has_symbolic_rows and len(steps) == 1 and _reads_stored_weights(schedule, sums):
        schedule.annotate(steps[0], MAY_HAVE_ONE_ROW, 1)


def _reads_stored_weights(schedule: Schedule, sums: SBlockRV) -> bool:
    """Whether they are one matrix of a fixed size, which the kernel does not pack itself."""
    body = schedule.get(sums)
    weights = buffer_of(nodes_in(body.body.value, LOAD)[-1])
    if not any(map(weights.same_as, schedule.mod["main"].params)):
        return False
    terms = static_sizes([spatial_sizes(body)[-1], *reduced_sizes(body)])
    sizes = static_sizes(list(weights.shape))
    return terms is not None and sizes is not None and math.prod(terms) == math.prod(sizes)
