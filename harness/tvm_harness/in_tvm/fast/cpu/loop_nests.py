"""Schedules elementwise operators, pools and reductions: threads outside, and vectors inside."""

import math

from tvm import tirx
from tvm.s_tir import Schedule
from tvm.s_tir.schedule import LoopRV, SBlockRV

from tvm_harness.in_tvm.fast.blocks import (
    are_same_sizes,
    blocks_of,
    buffer_of,
    estimated_product,
    extent_of,
    is_reduction,
    reduced_sizes,
    spatial_sizes,
    work_of,
)
from tvm_harness.in_tvm.fast.calls import static_size
from tvm_harness.in_tvm.fast.cpu.accesses import (
    contiguous_axes,
    has_gaps,
    long_axes,
    period_of,
    reduces_along_memory,
    transposed_axis,
)
from tvm_harness.in_tvm.fast.cpu.loops import (
    Choices,
    can_be_vectorized,
    parallelize,
    spread_rows,
    vectorize_loop,
    vectors_for,
)
from tvm_harness.in_tvm.fast.cpu.registers import MIN_LANES, VectorUnit
from tvm_harness.in_tvm.fast.cpu.transposition import TRANSPOSED_TILE
from tvm_harness.in_tvm.tvm_types import SBlock, Size

# A reduction keeps this many vectors of sums, so that one addition does not wait for another.
_INDEPENDENT_SUMS = 4
# A transposition moves square tiles with this many elements on a side, which fill cache lines.
_TRANSPOSED_SIDE = 16
# Within them, it shuffles tiles of at most this side in registers.
_SHUFFLED_SIDE = 8
_LONGEST_PERIOD = 8
# A reduction across rows keeps its sums in registers if it has few terms or short rows. Otherwise
# it reads each row in long runs, which the CPU can prefetch, and keeps the sums in the cache.
_FEW_TERMS, _SHORT_ROW, _LONG_RUN = 32, 128, 1024


def schedule_nests(
    schedule: Schedule, blocks: list[SBlockRV], unit: VectorUnit, choices: Choices
) -> None:
    """Blocks that all work row by row, as those of a softmax do, share their outer loops."""
    scalars = [block for block in blocks if not schedule.get_loops(block)]
    for block in scalars:
        schedule.add_unit_loop(block)  # `rfactor` fails beside a block that has no loop
    if not scalars and (shared := shared_axes(schedule, blocks)):
        _in_parallel_rows(schedule, blocks, shared, unit, choices)
        return
    for block in blocks:
        body = schedule.get(block)
        if any(map(block.same_as, scalars)):
            continue
        if reduces_along_memory(body):
            _in_parallel_rows(schedule, [block], len(spatial_sizes(body)), unit, choices)
        else:
            _Nests(schedule, unit, choices).alone(block)


def schedule_rows(
    schedule: Schedule, blocks: list[SBlockRV], shared: int, unit: VectorUnit, choices: Choices
) -> None:
    """Put the blocks under the same first `shared` loops."""
    _Nests(schedule, unit, choices).row_by_row(blocks, shared)


def _in_parallel_rows(
    schedule: Schedule, blocks: list[SBlockRV], shared: int, unit: VectorUnit, choices: Choices
) -> None:
    work = sum(work_of(schedule.get(block)) for block in blocks)
    schedule_rows(schedule, blocks, shared, unit, choices)
    spread_rows(schedule, list(schedule.get_loops(blocks[-1])[:shared]), work, choices)


class _Nests:
    """Schedules the blocks under one parallel loop."""

    def __init__(self, schedule: Schedule, unit: VectorUnit, choices: Choices) -> None:
        self._schedule, self._lanes, self._choices = schedule, unit.lanes, choices
        # Each reduction with the number of loops that follow the start of its sums. TVM can make no
        # loop around a reduction parallel once that start is a block of its own.
        self._starts: list[tuple[SBlockRV, int]] = []

    def alone(self, block: SBlockRV) -> None:
        work = work_of(self._schedule.get(block))
        outer = self._vectorize(block, 0)
        count = self._depth_of(block, outer[-1]) + 1 if outer else 0
        outer = list(self._schedule.get_loops(block)[:count])
        parallelize(self._schedule, outer, work, self._choices)
        self._start_sums()

    def row_by_row(self, blocks: list[SBlockRV], shared: int) -> None:
        schedule = self._schedule
        stages = []
        for block in blocks:
            partials = self._partial_sums(block)
            if not partials:
                self._vectorize(block, shared)
            stages += [*partials, block]
        self._start_sums()
        if shared and len(stages) > 1:
            schedule.merge(*(schedule.get_loops(stage)[shared - 1] for stage in stages))

    def _start_sums(self) -> None:
        for block, count in self._starts:
            self._schedule.decompose_reduction(block, self._schedule.get_loops(block)[-count])

    def _start_before(self, block: SBlockRV, loop: LoopRV) -> None:
        count = len(self._schedule.get_loops(block)) - self._depth_of(block, loop)
        self._starts.append((block, count))

    def _vectorize(self, block: SBlockRV, shared: int) -> list[LoopRV]:
        """It keeps the first `shared` loops, and returns the outer ones of the rest."""
        body = self._schedule.get(block)
        loops = self._loops_of(block, shared)
        axes = [axis for axis in long_axes(body, tirx.IterVar.DataPar) if axis.var in loops]
        if not axes or reduces_along_memory(body):
            return []
        across = None if is_reduction(body) else transposed_axis(body)
        length = estimated_product([axes[-1].dom.extent])
        is_short = length < _INDEPENDENT_SUMS * self._lanes and not is_reduction(body)
        if static_size(axes[-1].dom.extent) is None:
            # It may be short. Joining rows must leave an axis for the threads, and TVM could not
            # find the size of a buffer that another block shares.
            joins_rows = len(axes) > 2 and len(blocks_of(self._schedule)) == 1
        else:
            joins_rows = across is not None or is_short or length % self._lanes > 0
        count = len(contiguous_axes(body, axes)) if joins_rows else 1
        outer = [loops[axis.var] for axis in axes[:-count]]
        row = self._fused(block, loops[axes[-count].var], loops[axes[-1].var])
        if is_reduction(body):
            reduced = [loops[axis.var] for axis in long_axes(body, tirx.IterVar.CommReduce)]
            return [*outer, *self._reduce_across_rows(block, row, reduced)]
        if across is not None and across.var in loops:
            return self._transpose(body, outer, loops[across.var], row)
        if 1 < (period := period_of(body, axes[-1]) or 0) <= _LONGEST_PERIOD:
            # That leaves no division, and LLVM then interleaves whole vectors.
            self._schedule.unroll(self._schedule.split(row, [None, period])[1])
            return outer
        if period > _LONGEST_PERIOD and (extent_of(self._schedule, row) or 1) % period == 0:
            row = self._schedule.split(row, [None, period])[1]
        if can_be_vectorized(body):
            vectorize_loop(
                self._schedule, row, self._lanes * (self._choices.vectors or vectors_for(body))
            )
        return outer

    def _transpose(
        self, body: SBlock, outer: list[LoopRV], across: LoopRV, row: LoopRV
    ) -> list[LoopRV]:
        schedule = self._schedule
        place = next(n for n, loop in enumerate(outer) if loop.same_as(across))
        tiles, lines = self._split(across, _TRANSPOSED_SIDE)
        runs, run = self._split(row, _TRANSPOSED_SIDE)
        outer = [*outer[:place], *outer[place + 1 :], tiles, runs]
        side = min(
            self._lanes, _SHUFFLED_SIDE, *(extent_of(schedule, x) or 0 for x in (lines, run))
        )
        if side < MIN_LANES or not can_be_vectorized(body):
            schedule.reorder(*outer, lines, run)
            return outer
        side = 1 << side.bit_length() - 1
        (down, line), (along, lane) = (schedule.split(x, [None, side]) for x in (lines, run))
        schedule.reorder(*outer, down, along, line, lane)
        schedule.vectorize(lane)
        schedule.annotate(line, TRANSPOSED_TILE, 1)
        return outer

    def _reduce_across_rows(
        self, block: SBlockRV, row: LoopRV, reduced: list[LoopRV]
    ) -> list[LoopRV]:
        schedule = self._schedule
        body = schedule.get(block)
        size = extent_of(schedule, row)
        width = math.gcd(size or 1, self._lanes * (self._choices.vectors or _INDEPENDENT_SUMS))
        has_few_terms = estimated_product(reduced_sizes(body)) <= _FEW_TERMS
        is_in_registers = size and width >= self._lanes and (has_few_terms or size <= _SHORT_ROW)
        if has_gaps(body) or (has_few_terms and not is_in_registers):
            return []  # LLVM unrolls the terms, and loads whole vectors where TVM would not
        outer: list[LoopRV] = []
        if is_in_registers:
            *outer, row = schedule.split(row, [None, width])
        elif size and size > _LONG_RUN:
            *outer, row = schedule.split(row, [None, _LONG_RUN])
        schedule.reorder(*reduced, row)
        if can_be_vectorized(body):
            vectorize_loop(schedule, row, width if is_in_registers else self._lanes)
        if reduced:
            self._start_before(block, reduced[0])
        return outer

    def _partial_sums(self, block: SBlockRV) -> list[SBlockRV]:
        """Split a reduction along memory into one for each lane, and return the new blocks."""
        schedule = self._schedule
        body = schedule.get(block)
        axes = long_axes(body, tirx.IterVar.CommReduce)
        if not (axes and reduces_along_memory(body) and can_be_vectorized(body)):
            return []
        axes = contiguous_axes(body, axes)
        size = estimated_product([axis.dom.extent for axis in axes])
        lanes = self._lanes
        while size < 2 * lanes and lanes > MIN_LANES:
            lanes //= 2
        # One vector pays only for terms with a long formula.
        if size * vectors_for(body) < 2 * lanes:
            return []
        loops = self._loops_of(block, 0)
        row = self._fused(block, loops[axes[0].var], loops[axes[-1].var])
        # An axis of one element may follow it.
        schedule.reorder(*schedule.get_loops(block)[self._depth_of(block, row) + 1 :], row)
        is_long = size >= 4 * _INDEPENDENT_SUMS * lanes or extent_of(schedule, row) is None
        vectors = self._choices.vectors or (_INDEPENDENT_SUMS if is_long else 1)
        partials = []
        # The second round adds up the vectors, so that only one is added up lane by lane.
        for width in dict.fromkeys((vectors * lanes, lanes)):
            _, lane = schedule.split(row, [None, width])
            partial = schedule.rfactor(lane, -1)
            first, *_, lane = schedule.get_loops(partial)[len(spatial_sizes(body)) :]
            schedule.vectorize(lane)
            # TVM later finds the bindings of a partial sum with a remainder not affine.
            schedule.decompose_reduction(partial, first)
            partials.append(partial)
            row = schedule.get_loops(block)[-1]
        return partials

    def _loops_of(self, block: SBlockRV, first: int) -> dict[tirx.Var, LoopRV]:
        axes = [axis.var for axis in self._schedule.get(block).iter_vars]
        return dict(zip(axes[first:], self._schedule.get_loops(block)[first:], strict=True))

    def _fused(self, block: SBlockRV, first: LoopRV, last: LoopRV) -> LoopRV:
        start, end = self._depth_of(block, first), self._depth_of(block, last)
        if start == end:
            return last
        return self._schedule.fuse(*self._schedule.get_loops(block)[start : end + 1])

    def _depth_of(self, block: SBlockRV, loop: LoopRV) -> int:
        variables = [self._schedule.get(each).loop_var for each in self._schedule.get_loops(block)]
        return list(map(self._schedule.get(loop).loop_var.same_as, variables)).index(True)

    def _split(self, loop: LoopRV, most: int) -> list[LoopRV]:
        """A loop that is not much longer is kept whole."""
        size = extent_of(self._schedule, loop)
        return list(self._schedule.split(loop, [None, size if size and size < 2 * most else most]))


def shared_axes(schedule: Schedule, blocks: list[SBlockRV]) -> int:
    """How many leading axes every block passes on unchanged to those that read it."""
    bodies = [schedule.get(block) for block in blocks]
    if len(blocks) < 2 or not any(map(is_reduction, bodies)):
        return 0
    if not all(schedule.get_consumers(block) for block in blocks[:-1]):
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
