"""The rules that compute a kernel's schedule from its sizes and the CPU's registers."""

import contextlib
from itertools import groupby
from typing import Any

from tvm import s_tir, tirx
from tvm.s_tir import Schedule
from tvm.s_tir.schedule import SBlockRV
from tvm.target import Target
from tvm.tirx import PrimFunc

from tvm_harness.in_tvm.fast.blocks import (
    blocks_of,
    has_blocks,
    is_reshape,
    is_simple_nest,
)
from tvm_harness.in_tvm.fast.cpu.attention import schedule_attention
from tvm_harness.in_tvm.fast.cpu.barriers import with_barriers
from tvm_harness.in_tvm.fast.cpu.finishing import finished_for_a_cpu
from tvm_harness.in_tvm.fast.cpu.inlining import is_worth_inlining
from tvm_harness.in_tvm.fast.cpu.loop_nests import schedule_nests
from tvm_harness.in_tvm.fast.cpu.loops import Choices
from tvm_harness.in_tvm.fast.cpu.neighbours import changes_to_nests, changes_to_tiles
from tvm_harness.in_tvm.fast.cpu.registers import vector_unit_of
from tvm_harness.in_tvm.fast.cpu.tiled_sums import STAGED, TILING
from tvm_harness.in_tvm.fast.cpu.tiling import schedule_tiles, tiled_blocks
from tvm_harness.in_tvm.fast.rules import ScheduleRule, ScheduleRules


def _has_tiles(kernel: PrimFunc) -> bool:
    return bool(tiled_blocks(kernel))


def _with_tiles(kernel: PrimFunc, target: Target, changes: dict[str, Any]) -> Schedule | None:
    """A packed convolution or matrix product, with whatever was fused into it."""
    if (schedule := _inlined(kernel)) is None:
        return None
    unit = vector_unit_of(target)
    choices = Choices(**changes)
    blocks = blocks_of(schedule)
    if schedule_attention(schedule, blocks, unit, choices):
        return schedule
    tiled = [block for block in blocks if TILING in schedule.get(block).annotations]
    pairs = [(sums, schedule.get_consumers(sums)[0]) for sums in tiled]
    paired = [schedule.get(block) for pair in pairs for block in pair]

    def is_plain(block: SBlockRV) -> bool:
        body = schedule.get(block)
        return STAGED not in body.annotations and not any(map(body.same_as, paired))

    staged = [[block] for block in blocks if STAGED in schedule.get(block).annotations]
    runs = [list(run) for plain, run in groupby(blocks, is_plain) if plain]
    for sums, result in pairs:
        schedule_tiles(schedule, sums, result, choices)
    # The tiles may have taken a staged block into their own loops.
    staged = [run for run in staged if is_simple_nest(schedule, run[0])]
    for neighbours in (*staged, *runs):
        schedule_nests(schedule, neighbours, unit, choices)
    return schedule


def _as_nests(kernel: PrimFunc, target: Target, changes: dict[str, Any]) -> Schedule | None:
    if (schedule := _inlined(kernel)) is None:
        return None
    schedule_nests(schedule, blocks_of(schedule), vector_unit_of(target), Choices(**changes))
    return schedule


def _inlined(kernel: PrimFunc) -> Schedule | None:
    """None for a kernel that is not a set of plain loop nests, such as a sort or a scatter.

    A reshape is left as it is too, so that lowering can replace it with a view.
    """
    is_view = is_reshape(kernel)
    if is_view:
        return None
    schedule = Schedule(_prepared(kernel), error_render_level="none")
    blocks = blocks_of(schedule)
    if not blocks or not all(is_simple_nest(schedule, block) for block in blocks):
        return None
    for block in reversed(blocks):
        if is_worth_inlining(schedule, block):
            with contextlib.suppress(s_tir.ScheduleError):
                schedule.compute_inline(block)
    if is_view is None:
        # Lowering repeats that analysis, but only on a kernel that writes its input to its output.
        schedule.cache_write(blocks[-1], 0, "global")
    return schedule


def _prepared(kernel: PrimFunc) -> PrimFunc:
    """TVM 0.26 fails to merge loops if that leaves a single statement, so this adds an idle one."""
    kernel = with_barriers(kernel)
    if not has_blocks(kernel):
        return kernel
    root = kernel.body.block
    body = tirx.SeqStmt([*getattr(root.body, "seq", [root.body]), tirx.Evaluate(1.0)])
    parts = (root.reads, root.writes, root.name_hint, body, None, root.alloc_buffers)
    return kernel.with_body(
        type(kernel.body)([], True, type(root)([], *parts, [], root.annotations))
    )


CPU_RULES = ScheduleRules(
    rules=(
        ScheduleRule(_has_tiles, _with_tiles, changes_to_tiles),
        ScheduleRule(has_blocks, _as_nests, changes_to_nests),
    ),
    has_storable_traces=True,
    prepare=_prepared,
    finish=finished_for_a_cpu,
)
