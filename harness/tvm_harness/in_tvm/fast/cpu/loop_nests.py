"""Schedules elementwise operators, pools and reductions: threads outside, and vectors inside."""

import math

from tvm import tirx
from tvm.s_tir import Schedule
from tvm.s_tir.schedule import LoopRV, SBlockRV

from tvm_harness.in_tvm.fast.blocks import (
    TYPICAL_SIZE,
    are_same_sizes,
    buffer_of,
    extent_of,
    is_reduction,
    reduced_sizes,
    spatial_sizes,
    work_of,
)
from tvm_harness.in_tvm.fast.calls import static_size
from tvm_harness.in_tvm.fast.cpu.loops import (
    Choices,
    can_be_vectorized,
    parallelize,
    vectorize_loop,
)
from tvm_harness.in_tvm.fast.cpu.registers import MIN_LANES, VectorUnit
from tvm_harness.in_tvm.tvm_types import SBlock, Size

# A reduction keeps this many vectors of sums, so that one addition does not wait for another.
_INDEPENDENT_SUMS = 4


def schedule_nests(
    schedule: Schedule, blocks: list[SBlockRV], unit: VectorUnit, choices: Choices
) -> None:
    """Blocks that all work row by row, as those of a softmax do, share their outer loops."""
    shared = _shared_axes(schedule, blocks, unit)
    if not shared:
        for block in blocks:
            _schedule_alone(schedule, block, unit, choices)
        return
    work = sum(work_of(schedule.get(block)) for block in blocks)
    stages = []
    for block in blocks:
        partial = _partial_sums(schedule, block, unit, choices)
        stages += [block] if partial is None else [partial, block]
    outer = list(schedule.get_loops(stages[-1])[:shared])
    for block in reversed(stages[:-1]):
        schedule.compute_at(block, outer[-1], preserve_unit_loops=True)
    for block in stages:
        loops = schedule.get_loops(block)[shared:]
        axes = schedule.get(block).iter_vars[-len(loops) :]
        _vectorize_nest(schedule, block, list(zip(axes, loops, strict=True)), unit, choices)
    parallelize(schedule, outer, work, choices)


def _schedule_alone(
    schedule: Schedule, block: SBlockRV, unit: VectorUnit, choices: Choices
) -> None:
    body = schedule.get(block)
    loops = list(schedule.get_loops(block))
    if not loops:
        return
    count = len(spatial_sizes(body))
    work = work_of(body)
    if (partial := _partial_sums(schedule, block, unit, choices)) is not None:
        *loops, vectors, lane = schedule.get_loops(partial)
        schedule.vectorize(lane)
        parallelize(schedule, loops[:count], work, choices)
        schedule.decompose_reduction(partial, (*loops, vectors)[count])
        return
    outer = loops[:count]
    if not _reduces_along_memory(body):
        while outer and extent_of(schedule, outer.pop()) == 1:
            pass
    parallelize(schedule, outer, work, choices)
    own = list(zip(body.iter_vars, loops, strict=True))[len(outer) :]
    _vectorize_nest(schedule, block, own, unit, choices)


def _vectorize_nest(
    schedule: Schedule,
    block: SBlockRV,
    own: list[tuple[tirx.IterVar, LoopRV]],
    unit: VectorUnit,
    choices: Choices,
) -> None:
    """`own` has each axis of the block with its loop, except for the outer loops."""
    body = schedule.get(block)
    own = [(axis, loop) for axis, loop in own if extent_of(schedule, loop) != 1]
    spatial = [loop for axis, loop in own if axis.iter_type == tirx.IterVar.DataPar]
    reduced = [loop for axis, loop in own if axis.iter_type == tirx.IterVar.CommReduce]
    if not spatial or not can_be_vectorized(body) or _reduces_along_memory(body):
        return
    size = extent_of(schedule, spatial[-1])
    if not reduced:
        vectorize_loop(schedule, spatial[-1], unit.lanes * (choices.vectors or 1), size)
        return
    lanes = math.gcd(size or 1, unit.lanes * (choices.vectors or _INDEPENDENT_SUMS))
    if lanes >= MIN_LANES:
        _, lane = schedule.split(spatial[-1], [None, lanes])
        schedule.reorder(*reduced, lane)
        schedule.vectorize(lane)
    else:
        schedule.reorder(*reduced, spatial[-1])


def _partial_sums(
    schedule: Schedule, block: SBlockRV, unit: VectorUnit, choices: Choices
) -> SBlockRV | None:
    """Split a reduction along memory into one for each lane, and return the block of those."""
    body = schedule.get(block)
    if not _needs_partial_sums(body, unit):
        return None
    loops = [loop for loop in schedule.get_loops(block) if extent_of(schedule, loop) != 1]
    size = extent_of(schedule, loops[-1])
    lanes = unit.lanes
    if size is not None and _has_whole_vectors(body, unit):
        lanes = math.gcd(size, lanes * (choices.vectors or _INDEPENDENT_SUMS))
    _, lane = schedule.split(loops[-1], [None, lanes])
    return schedule.rfactor(lane, -1)


def _needs_partial_sums(body: SBlock, unit: VectorUnit) -> bool:
    if not (_reduces_along_memory(body) and can_be_vectorized(body)) or len(body.writes) > 1:
        return False
    return (static_size(reduced_sizes(body)[-1]) or TYPICAL_SIZE) >= 4 * unit.lanes


def _has_whole_vectors(body: SBlock, unit: VectorUnit) -> bool:
    return math.gcd(static_size(reduced_sizes(body)[-1]) or 1, unit.lanes) >= MIN_LANES


def _reduces_along_memory(body: SBlock) -> bool:
    """Whether the innermost index of its largest input is only reduced, as in a softmax."""
    if not is_reduction(body) or not body.reads:
        return False
    read = max(body.reads, key=lambda region: len(region.region))
    sizes = zip(read.region, buffer_of(read).shape, strict=True)
    indices = [part.min for part, size in sizes if static_size(size) != 1]
    used = tirx.analysis.undefined_vars(indices[-1]) if indices else []
    spatial = [axis.var for axis in body.iter_vars if axis.iter_type == tirx.IterVar.DataPar]
    return not any(each.same_as(axis) for each in used for axis in spatial)


def _shared_axes(schedule: Schedule, blocks: list[SBlockRV], unit: VectorUnit) -> int:
    """How many leading axes every block passes on unchanged to those that read it."""
    bodies = [schedule.get(block) for block in blocks]
    if len(blocks) < 2 or not any(map(is_reduction, bodies)):
        return 0
    if not all(schedule.get_consumers(block) for block in blocks[:-1]):
        return 0
    # `compute_at` would drop the bounds check of a last vector that is not whole.
    if any(_needs_partial_sums(b, unit) and not _has_whole_vectors(b, unit) for b in bodies):
        return 0
    written = [buffer_of(region) for body in bodies for region in body.writes]
    leading = spatial_sizes(bodies[-1])[:-1]
    count = 0
    while count < len(leading):
        if not all(_passes_axis_on(body, count, leading[count], written) for body in bodies):
            break
        count += 1
    return count if any(static_size(size) != 1 for size in leading[:count]) else 0


def _passes_axis_on(body: SBlock, number: int, size: Size, written: list[tirx.Buffer]) -> bool:
    if not are_same_sizes(spatial_sizes(body)[number : number + 1], [size]):
        return False
    inner = [each for each in body.reads if any(map(buffer_of(each).same_as, written))]
    axis = body.iter_vars[number].var
    return static_size(size) == 1 or all(each.region[number].min.same_as(axis) for each in inner)
