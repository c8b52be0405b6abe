"""Schedules the kernels that have no tile: elementwise ones, and those that reduce."""

import math
from dataclasses import dataclass, replace

import tvm
from tvm import tirx
from tvm.s_tir import Schedule
from tvm.s_tir.schedule import LoopRV, SBlockRV
from tvm.target import Target
from tvm.tirx import PrimFunc

from tvm_harness.in_tvm.fast.blocks import (
    LOAD,
    all_blocks,
    blocks_of,
    buffer_of,
    estimated_product,
    extent_of,
    is_reduction,
    is_reshape,
    nodes_in,
    reduced_sizes,
    spatial_sizes,
    writes_a_parameter,
)
from tvm_harness.in_tvm.fast.calls import static_size, static_sizes
from tvm_harness.in_tvm.fast.cuda.hardware import WARP, Gpu, gpu_of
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
from tvm_harness.in_tvm.tvm_types import SBlock
from tvm_harness.wire.jobs import Changes

_BLOCK_THREADS, _MOST_THREADS = 128, 1024
# A multiprocessor needs about this many threads to hide the wait for memory.
_BUSY_THREADS = 256
# A thread adds at least this many terms before it shares a sum with others.
_FEWEST_TERMS, _SHORT_SUM = 4, 32
# Neighbouring results that together read one sector of memory.
_SECTOR = 8
# Of the values along a row, this many can be kept in shared memory.
_MOST_KEPT = 2048
_SHORTEST_ROW = 4
_MOST_UNROLLED = 64
_REDUCED_TYPES = ("float64", "float32", "float16", "int64", "int32", "uint64", "uint32")


@dataclass(frozen=True)
class _Sharing:
    """How the threads of a block share its results."""

    # The threads of one sum, and the sums of one block.
    threads: int
    results: int
    # Whether neighbouring threads read neighbouring terms, or else work on neighbouring sums.
    is_along_the_sum: bool


def has_reductions(kernel: PrimFunc) -> bool:
    return any(map(is_reduction, all_blocks(kernel)))


def schedule_elements(kernel: PrimFunc, target: Target, _changes: Changes) -> Schedule | None:
    # Lowering turns most reshapes into views, if it still recognises them.
    if (is_view := is_reshape(kernel)) is None:
        return None
    schedule = Schedule(kernel, error_render_level="none")
    if not inline_except(schedule, lambda *_: False):
        return None
    for block in blocks_of(schedule):
        _one_thread_each(schedule, block, gpu_of(target), allows_vectors=not is_view)
    return schedule


def schedule_reductions(kernel: PrimFunc, target: Target, _changes: Changes) -> Schedule | None:
    """One launch, in which each group of threads computes a row of results from its sums."""
    schedule = Schedule(kernel, error_render_level="none")
    if not inline_except(schedule, _is_worth_keeping):
        return None
    if is_reduction(schedule.get(last := blocks_of(schedule)[-1])):
        schedule.cache_write(last, 0, "local")
    *earlier, last = blocks_of(schedule)
    reductions = [schedule.get(each) for each in earlier if is_reduction(schedule.get(each))]
    is_output = [writes_a_parameter(kernel, schedule.get(each)) for each in earlier]
    if any(is_output) or not all(map(_can_be_shared, reductions)):
        return None
    rows, columns = _rows_and_columns(schedule, last, reductions)
    gpu = gpu_of(target)
    has_columns = bool(columns) or len(earlier) > 1
    sharing = _sharing_for(reductions[0], has_columns, gpu)
    if any(static_sizes(reduced_sizes(x)) == [1] * len(reduced_sizes(x)) for x in reductions):
        # TVM does not pass a sum of one term on to the other threads.
        sharing = replace(sharing, threads=1)
    if sharing.threads == 1 and not has_columns:
        _one_thread_each(schedule, last, gpu, earlier[0])
        return schedule
    return schedule if _by_groups(schedule, earlier, rows, columns, sharing) else None


def _one_thread_each(
    schedule: Schedule,
    block: SBlockRV,
    gpu: Gpu,
    sums: SBlockRV | None = None,
    allows_vectors: bool = True,
) -> None:
    """A thread computes one result or one vector of them, with the `sums` that they need."""
    bodies = [schedule.get(each) for each in (block, sums) if each is not None]
    sizes = spatial_sizes(bodies[0])
    *outer, last = schedule.get_loops(block) or [schedule.add_unit_loop(block)]
    lanes = min(lanes_for(body, sizes[-1]) for body in bodies) if sizes and allows_vectors else 1
    if estimated_product(sizes) < lanes * _BUSY_THREADS * gpu.processors // 2:
        lanes = 1
    if lanes > 1:
        last, lane = schedule.split(last, [None, lanes])
        schedule.vectorize(lane)
    if sums is not None:
        schedule.set_scope(sums, 0, "local")
        schedule.compute_at(sums, last, preserve_unit_loops=True)
        count = len(reduced_sizes(bodies[1]))
        lane, *terms = schedule.get_loops(sums)[-count - 1 :]
        if lanes > 1:
            schedule.reorder(*terms, lane)
            schedule.vectorize(lane)
    grid = spread(schedule, [*outer, last], {THREAD_X: _BLOCK_THREADS})
    schedule.bind(grid, BLOCK_X)
    unroll_inside(schedule, grid, _MOST_UNROLLED)
    if sums is not None:
        schedule.decompose_reduction(sums, terms[0])


def _by_groups(
    schedule: Schedule,
    earlier: list[SBlockRV],
    rows: list[LoopRV],
    columns: list[LoopRV],
    sharing: _Sharing,
) -> bool:
    """False if a row of results needs other rows' sums, or if TVM could not lower the sharing."""
    along, across = (THREAD_X, THREAD_Y) if sharing.is_along_the_sum else (THREAD_Y, THREAD_X)
    threads = {along: sharing.threads}
    schedule.reorder(*rows, *columns)
    for block in reversed(earlier):
        count = len(reduced_sizes(schedule.get(block)))
        schedule.compute_at(block, rows[-1], preserve_unit_loops=True)
        loops = schedule.get_loops(block)[len(rows) :]
        if count and any(extent_of(schedule, loop) != 1 for loop in loops[:-count]):
            return False
        schedule.set_scope(block, 0, "local" if count else _scope_of_a_row(schedule, loops))
        spread(schedule, loops[-count:], threads)
    if columns:
        spread(schedule, columns, threads)
    grid = spread(schedule, rows, {across: sharing.results})
    schedule.bind(grid, BLOCK_X)
    unroll_inside(schedule, grid, _MOST_UNROLLED)
    return _are_reductions_recognised(schedule)


def _scope_of_a_row(schedule: Schedule, loops: list[LoopRV]) -> str:
    """TVM cannot place a buffer of four bytes or less in dynamic shared memory."""
    length = estimated_product([schedule.get(loop).extent for loop in loops])
    return SHARED if length > _SHORTEST_ROW else "shared"


def _are_reductions_recognised(schedule: Schedule) -> bool:
    """Otherwise TVM silently leaves out the step that combines the threads' parts.

    That happens if its analysis cannot follow loops that were fused over sizes such as `n - 1`.
    """
    fresh = Schedule(schedule.mod)
    root = fresh.get_sblock("root")
    is_recognised = tvm.get_global_func("s_tir.schedule.IsReductionBlock")
    reductions = (block for block in blocks_of(fresh) if is_reduction(fresh.get(block)))
    return all(is_recognised(fresh, block, root) for block in reductions)


def _is_worth_keeping(schedule: Schedule, block: SBlockRV) -> bool:
    """Whether it is a short row that a reduction reads, and that is needed again afterwards."""
    if len(schedule.get_consumers(block)) < 2:
        return False
    reductions = [each for each in _dependents(schedule, block) if is_reduction(each)]
    if not reductions:
        return False
    terms = static_sizes(reduced_sizes(reductions[0]))
    sizes = spatial_sizes(schedule.get(block))
    is_one_row = estimated_product(sizes) == estimated_product(
        [*spatial_sizes(reductions[0]), *reduced_sizes(reductions[0])]
    )
    return terms is not None and math.prod(terms) <= _MOST_KEPT and is_one_row


def _dependents(schedule: Schedule, block: SBlockRV) -> list[SBlock]:
    written = [buffer_of(region) for region in schedule.get(block).writes]
    found = []
    for body in map(schedule.get, blocks_of(schedule)):
        if any(buffer_of(region).same_as(each) for region in body.reads for each in written):
            written += map(buffer_of, body.writes)
            found.append(body)
    return found


def _can_be_shared(reduction: SBlock) -> bool:
    """An ArgMax keeps two values, and TVM cannot combine every type across threads."""
    return (
        len(reduction.writes) == 1 and str(buffer_of(reduction.writes[0]).dtype) in _REDUCED_TYPES
    )


def _rows_and_columns(
    schedule: Schedule, last: SBlockRV, reductions: list[SBlock]
) -> tuple[list[LoopRV], list[LoopRV]]:
    """The loops of the last block that select a sum, and those along which it stays the same."""
    body = schedule.get(last)
    sums = [buffer_of(each.writes[0]) for each in reductions]
    loads = [x for x in nodes_in(body.body, LOAD) if any(map(buffer_of(x).same_as, sums))]
    rows, columns = list[LoopRV](), list[LoopRV]()
    for axis, loop in zip(body.iter_vars, schedule.get_loops(last), strict=False):
        is_row = static_size(axis.dom.extent) == 1 or any(_uses(x, axis) for x in loads)
        (rows if is_row else columns).append(loop)
    if not rows:
        rows.append(schedule.add_unit_loop(columns[0] if columns else last))
    return rows, columns


def _uses(expression: tvm.ir.Expr, axis: tirx.IterVar) -> bool:
    return any(map(axis.var.same_as, nodes_in(expression, tvm.ir.Var)))


def _sharing_for(reduction: SBlock, has_columns: bool, gpu: Gpu) -> _Sharing:
    results = estimated_product(spatial_sizes(reduction))
    terms = estimated_product(reduced_sizes(reduction))
    is_along = _reads_along_the_sum(reduction)
    # So many threads for each sum would keep the whole GPU busy.
    wanted = 4 * _BUSY_THREADS * gpu.processors // results
    is_serial = terms <= _SHORT_SUM or (wanted < _SECTOR * 2 and not is_along)
    if is_serial and not has_columns:
        return _Sharing(1, _BLOCK_THREADS, is_along)
    fewest = 1 if has_columns else _FEWEST_TERMS
    threads = _power_of_two(min(math.ceil(terms / fewest), max(wanted, terms // _SHORT_SUM)))
    if is_along:
        threads = min(max(threads, WARP), _MOST_THREADS // 2)
        most_results = max(_BLOCK_THREADS // threads, 1)
    else:
        threads = min(max(threads, 2), _MOST_THREADS // _SECTOR)
        most_results = max(_BLOCK_THREADS // threads, _SECTOR)
    if has_columns:
        most_results = min(most_results, max(_MOST_KEPT // terms, 1))
    # The threads of a block wait for each other, so none of them may be left without a row.
    known = math.prod(static_size(size) or 1 for size in spatial_sizes(reduction))
    return _Sharing(threads, math.gcd(known, _power_of_two(most_results)), is_along)


def _reads_along_the_sum(reduction: SBlock) -> bool:
    """Whether the terms of one sum are neighbours in the largest tensor that it reads."""
    written = buffer_of(reduction.writes[0])
    loads = [x for x in nodes_in(reduction.body, LOAD) if not buffer_of(x).same_as(written)]
    if not loads:
        return True
    largest = max(loads, key=lambda load: estimated_product(list(buffer_of(load).shape)))
    pairs = zip(largest.indices, buffer_of(largest).shape, strict=True)
    indices = [index for index, size in pairs if static_size(size) != 1]
    axes = [axis for axis in reduction.iter_vars if axis.iter_type == tirx.IterVar.CommReduce]
    return not indices or any(_uses(indices[-1], axis) for axis in axes)


def _power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()
