"""Computes a long attention a few rows at a time, so that its scores never leave the cache.

An attention is any product whose rows are normalised, and are then the left factor of another.
"""

import math

from tvm import IRModule, relax, tirx
from tvm.s_tir import Schedule
from tvm.s_tir.schedule import SBlockRV, _ffi_api
from tvm.target import Target
from tvm.tirx import PrimFunc

from tvm_harness.in_tvm.fast.blocks import (
    are_same_sizes,
    buffer_of,
    estimated_product,
    spatial_sizes,
)
from tvm_harness.in_tvm.fast.calls import dataflow_blocks, sizes_of, static_size
from tvm_harness.in_tvm.fast.cpu.accesses import loads_of
from tvm_harness.in_tvm.fast.cpu.loop_nests import schedule_nests, schedule_rows, shared_axes
from tvm_harness.in_tvm.fast.cpu.loops import Choices, spread_rows
from tvm_harness.in_tvm.fast.cpu.registers import VectorUnit
from tvm_harness.in_tvm.fast.cpu.tiled_sums import DOT_PRODUCT, STAGED, TILING
from tvm_harness.in_tvm.fast.cpu.tiling import schedule_tiles, tiled_blocks, tiling_of
from tvm_harness.in_tvm.fast.fusion import Dataflow, fuse_only
from tvm_harness.in_tvm.tvm_types import SBlock
from tvm_harness.wire.build_spec import OWN_FORM

# Fewer scores than this stay in the cache anyway.
_FEWEST_SCORES = 2**19
_FEWEST_ROWS = 24


def fuse_attention(module: IRModule, _target: Target) -> IRModule:
    flows = [Dataflow(module, block) for block in dataflow_blocks(module)]
    members = [flow.calls[each] for flow in flows for each in _attentions_in(flow)]
    return fuse_only(module, members) if members else module


def _attentions_in(flow: Dataflow) -> list[relax.Var]:
    """The results of the three calls of each. FuseRows has made the second call."""

    def only_user(result: relax.Var) -> relax.Var | None:
        users = list(flow.users.get(result, ()))
        is_inner = isinstance(result, relax.DataflowVar)
        return users[0] if is_inner and len(users) == 1 and users[0] in flow.calls else None

    found: list[relax.Var] = []
    for scores in flow.calls:
        sizes = sizes_of(scores) or []
        if estimated_product(sizes) < _FEWEST_SCORES or not _is_plain_product(
            flow.kernel_of(scores)
        ):
            continue
        weights = only_user(scores)
        if weights is None or (result := only_user(weights)) is None:
            continue
        if OWN_FORM not in flow.kernel_of(weights).attrs or not _is_plain_product(
            flow.kernel_of(result)
        ):
            continue
        left, *others = flow.calls[result].args[1].fields
        is_left = left.same_as(weights) and not any(map(weights.same_as, others))
        keeps_rows = all(
            are_same_sizes(sizes[:-1], (sizes_of(x) or [])[:-1]) for x in (weights, result)
        )
        # FuseOps would join two that touch.
        operands = [
            x for each in (scores, weights, result) for x in flow.calls[each].args[1].fields
        ]
        touches = any(each.same_as(other) for each in (scores, *operands) for other in found)
        if is_left and keeps_rows and not touches:
            found += [scores, weights, result]
    return found


def _is_plain_product(kernel: PrimFunc) -> bool:
    tiled = tiled_blocks(kernel)
    if any(DOT_PRODUCT in each.annotations for each in tiled):
        return False
    return [each.name_hint for each in tiled] == ["matmul_sums"] and tiling_of(
        tiled[0]
    ).row_axes == 1


def schedule_attention(
    schedule: Schedule, blocks: list[SBlockRV], unit: VectorUnit, choices: Choices
) -> bool:
    """False, with nothing changed, unless each row needs only that row of the steps before."""
    staged = [block for block in blocks if STAGED in schedule.get(block).annotations]
    steps = [block for block in blocks if STAGED not in schedule.get(block).annotations]
    places = [n for n, block in enumerate(steps) if TILING in schedule.get(block).annotations]
    if places != [0, len(steps) - 2] or len(steps) < 5:
        return False
    first, scores, *between, second, result = steps
    leading = len(spatial_sizes(schedule.get(result))) - 1
    if shared_axes(schedule, [scores, *between]) != leading:
        return False
    if not _reads_its_own_row(schedule.get(second), schedule.get(between[-1])):
        return False
    if any(len(schedule.get_consumers(each)) != 1 for each in (first, second)):
        return False
    if not schedule.get(schedule.get_consumers(first)[0]).same_as(schedule.get(scores)):
        return False
    if len(schedule.get_producers(result)) != 1:
        return False

    whole_tiles = math.lcm(*(tiling_of(schedule.get(each)).rows for each in (first, second)))
    count = whole_tiles * -(-_FEWEST_ROWS // whole_tiles)
    work = estimated_product(spatial_sizes(schedule.get(scores)))
    for block in staged:
        schedule_nests(schedule, [block], unit, choices)
    for sums, product in ((first, scores), (second, result)):
        schedule.split(schedule.get_loops(product)[leading - 1], [None, count])
        schedule_tiles(schedule, sums, product, Choices(), has_threads=False)
    last = between[-1]
    _state_the_rows_it_reads(schedule, second, last)
    schedule_rows(schedule, between, leading, unit, choices)
    schedule.split(schedule.get_loops(last)[leading - 1], [None, count])
    schedule.merge(*(schedule.get_loops(each)[leading - 1] for each in (scores, last, result)))
    spread_rows(schedule, list(schedule.get_loops(result)[:leading]), work, choices)
    return True


def _reads_its_own_row(sums: SBlock, weights: SBlock) -> bool:
    loads = loads_of(sums, weights)
    if len(loads) != 1 or len(loads[0].indices) != len(spatial_sizes(sums)):
        return False
    for axis, index in zip(sums.iter_vars, list(loads[0].indices)[:-1], strict=False):
        unclamped = index.a if isinstance(index, tirx.Min) else index
        if not unclamped.same_as(axis.var) and static_size(axis.dom.extent) != 1:
            return False
    return True


def _state_the_rows_it_reads(schedule: Schedule, sums: SBlockRV, weights: SBlockRV) -> None:
    """TVM would take a clamped row for any row, and keep all of them."""
    written = buffer_of(schedule.get(weights).writes[0])
    read = [buffer_of(region) for region in schedule.get(sums).reads]
    number = list(map(written.same_as, read)).index(True)
    at = [tirx.Var(f"i{n}", "int64") for n in range(len(schedule.get(sums).iter_vars))]
    ends = [end for index in (*at[:-2], at[-1]) for end in (index, index + 1)]
    # The method of a schedule insists on one range for each axis of the block.
    _ffi_api.ScheduleAnnotateBufferAccess(schedule, sums, number, 0, tirx.IndexMap(at, ends, None))
