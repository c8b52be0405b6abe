"""Computes the schedule of each kernel, from its sizes and the CPU's registers."""

import contextlib
from typing import Any

import tvm
from tvm import relax, s_tir, tirx

from tvm_harness.in_tvm.fast.blocks import (
    Choices,
    are_same_sizes,
    blocks_of,
    is_reduction,
    is_simple_nest,
    spatial_sizes,
    work_of,
)
from tvm_harness.in_tvm.fast.loop_nests import schedule_nests
from tvm_harness.in_tvm.fast.registers import VectorUnit, vector_unit_of
from tvm_harness.in_tvm.fast.tiled_sums import STAGED, TILING
from tvm_harness.in_tvm.fast.tiling import schedule_tiles
from tvm_harness.wire.build_spec import IS_SCHEDULED

# A block is computed once and stored if its consumer has this many times as many elements.
_REUSE_WORTH_STORING = 4


def schedule_kernels(module: Any, target: Any) -> Any:
    unit, module = vector_unit_of(target), module.clone()
    for name, function in module.functions_items():
        if not isinstance(function, tirx.PrimFunc) or IS_SCHEDULED in function.attrs:
            continue
        if (schedule := schedule_kernel(function, unit, Choices())) is not None:
            module[name] = schedule.mod["main"].with_attr(IS_SCHEDULED, True)
    return module


def schedule_kernel(function: Any, unit: VectorUnit, choices: Choices) -> Any:
    """None for a kernel that is not a set of plain loop nests, such as a sort or a scatter.

    A reshape is left as it is, so that lowering can replace it with a view.
    """
    is_reshape = _is_reshape(function)
    if is_reshape or not hasattr(function.body, "block"):
        return None
    with contextlib.suppress(s_tir.ScheduleError, tvm.error.InternalError):
        return _schedule_with(function, unit, choices, needs_copy=is_reshape is None)
    return None


def _is_reshape(function: Any) -> bool | None:
    """None if TVM's analysis fails, as it does on a transposition with a size such as `n - 2`."""
    try:
        return bool(relax.analysis.has_reshape_pattern(function))
    except tvm.error.InternalError:
        return None


def _schedule_with(function: Any, unit: VectorUnit, choices: Choices, needs_copy: bool) -> Any:
    schedule = s_tir.Schedule(function, error_render_level="none")
    blocks = blocks_of(schedule)
    if not blocks or not all(is_simple_nest(schedule, block) for block in blocks):
        return None
    for block in reversed(blocks):
        if _is_worth_inlining(schedule, block):
            with contextlib.suppress(s_tir.ScheduleError):
                schedule.compute_inline(block)
    if needs_copy:
        # Lowering repeats that analysis, but only on a kernel that writes its input to its output.
        schedule.cache_write(blocks[-1], 0, "global")
    _schedule_blocks(schedule, unit, choices)
    return schedule


def _schedule_blocks(schedule: Any, unit: VectorUnit, choices: Choices) -> None:
    blocks = {schedule.get(block).name_hint: block for block in blocks_of(schedule)}
    tiled = [name for name, block in blocks.items() if TILING in schedule.get(block).annotations]
    for name in tiled:
        sums = blocks.pop(name)
        result = blocks.pop(schedule.get(schedule.get_consumers(sums)[0]).name_hint)
        schedule_tiles(schedule, sums, result, unit, choices)
    for group in [[block] for block in blocks.values()] if tiled else [list(blocks.values())]:
        schedule_nests(schedule, group, unit, choices)


def _is_worth_inlining(schedule: Any, block: Any) -> bool:
    body = schedule.get(block)
    consumers = [schedule.get(each) for each in schedule.get_consumers(block)]
    if is_reduction(body) or STAGED in body.annotations or not consumers:
        return False
    if any(TILING in schedule.get(each).annotations for each in schedule.get_producers(block)):
        # A tile of sums needs one consumer, with the same shape.
        sizes = [spatial_sizes(each) for each in (body, *consumers)]
        return len(sizes) == 2 and are_same_sizes(*sizes) and not is_reduction(consumers[0])
    if any(map(is_reduction, consumers)):
        return len(consumers) == 1
    return all(work_of(each) < _REUSE_WORTH_STORING * work_of(body) for each in consumers)
