"""Computes the schedule of each kernel, from its sizes and the CPU's registers."""

import contextlib
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, s_tir, tirx

from tvm_harness.in_tvm.fast.blocks import (
    Choices,
    blocks_of,
    is_simple_nest,
    nodes_in,
)
from tvm_harness.in_tvm.fast.cpu.barriers import with_barriers
from tvm_harness.in_tvm.fast.cpu.inlining import is_worth_inlining
from tvm_harness.in_tvm.fast.cpu.loop_nests import schedule_nests
from tvm_harness.in_tvm.fast.cpu.registers import VectorUnit, vector_unit_of
from tvm_harness.in_tvm.fast.cpu.tiled_sums import TILING
from tvm_harness.in_tvm.fast.cpu.tiling import schedule_tiles
from tvm_harness.wire.build_spec import IS_SCHEDULED


def schedule_kernels(module: Any, target: Any) -> Any:
    unit, module = vector_unit_of(target), module.clone()
    for name, kernel in module.functions_items():
        if not isinstance(kernel, tirx.PrimFunc):
            continue
        is_tuned = IS_SCHEDULED in kernel.attrs
        if not is_tuned and (schedule := schedule_kernel(kernel, unit, Choices())) is not None:
            kernel = schedule.mod["main"].with_attr(IS_SCHEDULED, True)
        module[name] = _for_any_alignment(kernel)
    return module


def _for_any_alignment(kernel: Any) -> Any:
    """TVM assumes that arguments are aligned to 64 bytes, so a numpy array would crash a vector."""
    blocks = nodes_in(kernel.body, type(kernel.body.block)) if hasattr(kernel.body, "block") else []
    if any(view.buffer.data_alignment > 1 for block in blocks for view in block.match_buffers):
        return kernel  # one of TVM's tensor intrinsics, or a user's kernel, needs the alignment
    unaligned = {
        old: tirx.decl_buffer(old.shape, old.dtype, old.name, data_alignment=1, layout=old.layout)
        for old in kernel.params
        if isinstance(old.ty, tirx.buffer.BufferType) and not old.strides
    }
    return tvm_ffi.structural_map(kernel, (tvm.ir.Var, lambda var: unaligned.get(var, var)))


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
    schedule = s_tir.Schedule(with_barriers(function), error_render_level="none")
    blocks = blocks_of(schedule)
    if not blocks or not all(is_simple_nest(schedule, block) for block in blocks):
        return None
    for block in reversed(blocks):
        if is_worth_inlining(schedule, block):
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
