"""Spreads loops over a block's threads, and inlines the blocks that need no loops."""

import contextlib
import math
from collections.abc import Callable, Sequence

import tvm
from tvm import s_tir, tirx
from tvm.s_tir import Schedule
from tvm.s_tir.schedule import LoopRV, SBlockRV

from tvm_harness.in_tvm.fast.blocks import (
    blocks_of,
    buffer_of,
    is_reduction,
    is_simple_nest,
    nodes_in,
)
from tvm_harness.in_tvm.fast.calls import static_size
from tvm_harness.in_tvm.tvm_types import SBlock, Size

BLOCK_X, THREAD_X, THREAD_Y = "blockIdx.x", "threadIdx.x", "threadIdx.y"
# It is not limited to 48 KiB, as static shared memory is.
SHARED = "shared.dyn"
_LANE_TYPES = ("float32", "float16")
_LANE_FUNCTIONS = ("exp", "sigmoid", "tanh", "sqrt", "if_then_else")
_MOST_LANES = 4


def inline_except(schedule: Schedule, is_kept: Callable[[Schedule, SBlockRV], bool]) -> bool:
    """False for a kernel that is not a set of plain loop nests, such as a sort or a scatter."""
    blocks = blocks_of(schedule)
    if not blocks or not all(is_simple_nest(schedule, block) for block in blocks):
        return False
    kept = [is_reduction(schedule.get(block)) or is_kept(schedule, block) for block in blocks]
    for block, stays in zip(reversed(blocks), reversed(kept), strict=True):
        if not stays and schedule.get_consumers(block):
            with contextlib.suppress(s_tir.ScheduleError):
                schedule.compute_inline(block)
    return True


def lanes_for(body: SBlock, last_size: Size) -> int:
    """How many neighbouring results one thread can compute as a vector.

    TVM cannot write every type and function as a vector in CUDA.
    """
    calls = nodes_in(body.body, tvm.ir.Call)
    types = [buffer_of(region).dtype for region in (*body.reads, *body.writes)]
    types += [cast.ty.dtype for cast in nodes_in(body.body, tirx.Cast)]
    if any(call.op.name.rpartition(".")[2] not in _LANE_FUNCTIONS for call in calls):
        return 1
    if nodes_in(body.body, tirx.Select) or any(str(each) not in _LANE_TYPES for each in types):
        return 1
    return math.gcd(static_size(last_size) or 1, _MOST_LANES)


def spread(
    schedule: Schedule, loops: Sequence[LoopRV], threads: dict[str, int], lanes: int = 1
) -> LoopRV:
    """Share the loops among these threads, the last of which get neighbouring elements.

    It returns the loop that remains outside them.
    """
    *outer, last = loops
    if lanes > 1:
        last, lane = schedule.split(last, [None, lanes])
        schedule.vectorize(lane)
    rest, *parts = schedule.split(schedule.fuse(*outer, last), [None, *threads.values()])
    for loop, axis in zip(parts, threads, strict=True):
        schedule.bind(loop, axis)
    return rest


def unroll_inside(schedule: Schedule, loop: LoopRV, most_steps: int) -> None:
    """nvcc unrolls the loops, which takes a fraction of the time that TVM would need."""
    schedule.annotate(loop, "pragma_auto_unroll_max_step", most_steps)
    schedule.annotate(loop, "pragma_unroll_explicit", 0)
