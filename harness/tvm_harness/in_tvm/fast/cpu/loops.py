"""Vectorizes loops, and spreads them over the threads."""

import math
from dataclasses import dataclass

import tvm
from tvm import tirx
from tvm.s_tir import Schedule
from tvm.s_tir.schedule import LoopRV

from tvm_harness.in_tvm.fast.blocks import TYPICAL_SIZE, buffer_of, extent_of, nodes_in
from tvm_harness.in_tvm.fast.cpu.registers import MIN_LANES
from tvm_harness.in_tvm.tvm_types import SBlock, Size

# With fewer operations than this, waking the other threads takes longer than the work does.
_MIN_PARALLEL_WORK = 2**14
_VECTOR_TYPES = ("float32", "int32", "int16", "int8", "uint8")
_VECTOR_FUNCTIONS = (
    *("exp", "sigmoid", "tanh", "erf", "pow", "log", "sqrt", "rsqrt", "fabs", "isnan"),
    *("floor", "ceil", "round", "nearbyint", "if_then_else"),
    *("reinterpret", "bitwise_or", "call_llvm_pure_intrin"),
)


@dataclass(frozen=True)
class Choices:
    """What tuning may change in a schedule. None and the defaults are the computed choices."""

    # For a tile of sums: its rows, and the order and the blocking of the loops around it.
    rows: int | None = None
    rows_outside: bool | None = None
    tiles_per_block: int | None = None
    unroll: int = 1
    # For other loops: how many registers wide a vector is.
    vectors: int | None = None
    is_parallel: bool | None = None


def can_be_vectorized(body: SBlock) -> bool:
    """TVM cannot lower every function or type as a vector. The rest is left to LLVM."""
    calls = nodes_in(body.body, tvm.ir.Call)
    if not all(call.op.name.rpartition(".")[2] in _VECTOR_FUNCTIONS for call in calls):
        return False
    return all(str(buffer_of(region).dtype) in _VECTOR_TYPES for region in body.writes)


def vectorize_loop(schedule: Schedule, loop: LoopRV, lanes: int, size: int | None) -> None:
    """`size` is the length of the axis that the loop runs along.

    If no vector divides it, TVM would compute all of it lane by lane, so it is left to LLVM.
    """
    if (width := math.gcd(size or 1, lanes)) >= MIN_LANES:
        schedule.vectorize(schedule.split(loop, [None, width])[1])


def parallelize(schedule: Schedule, loops: list[LoopRV], work: int, choices: Choices) -> None:
    is_wanted = work >= _MIN_PARALLEL_WORK if choices.is_parallel is None else choices.is_parallel
    if not is_wanted or all(extent_of(schedule, loop) == 1 for loop in loops):
        return
    if any(_is_sum(schedule.get(loop).extent) for loop in loops):
        # TVM fails to lower a fused loop whose extent has a factor such as `n - 2`.
        schedule.parallel(max(loops, key=lambda loop: extent_of(schedule, loop) or TYPICAL_SIZE))
    else:
        schedule.parallel(schedule.fuse(*loops))


def _is_sum(size: Size) -> bool:
    if isinstance(size, tirx.Mul):
        return _is_sum(size.a) or _is_sum(size.b)
    return isinstance(size, tirx.Add | tirx.Sub)
