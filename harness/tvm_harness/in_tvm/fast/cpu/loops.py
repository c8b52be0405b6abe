"""Vectorizes loops, and spreads them over the threads."""

from dataclasses import dataclass

import tvm
from tvm import tirx
from tvm.s_tir import Schedule
from tvm.s_tir.schedule import LoopRV

from tvm_harness.in_tvm.fast.blocks import TYPICAL_SIZE, buffer_of, extent_of, nodes_in
from tvm_harness.in_tvm.fast.cpu.polynomials import POLYNOMIALS
from tvm_harness.in_tvm.fast.cpu.registers import MIN_LANES
from tvm_harness.in_tvm.tvm_types import SBlock

# The annotation of a loop over rows. TVM cannot prove them independent if their length is symbolic.
INDEPENDENT_ROWS = "fast_independent_rows"
# With fewer operations than this, waking the other threads takes longer than the work does.
_MIN_PARALLEL_WORK = 2**14
_VECTOR_TYPES = ("float16", "float32", "float64", "int32", "int16", "int8", "uint8")
_VECTOR_FUNCTIONS = (
    *("exp", "sigmoid", "tanh", "sin", "cos", "pow", "log", "sqrt", "fabs", "isnan"),
    *("floor", "round", "nearbyint", "if_then_else"),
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
    if len(body.writes) > 1:
        return False
    calls = nodes_in(body.body, tvm.ir.Call)
    replaced = [x for x in calls if x.op.name in POLYNOMIALS and str(x.ty.dtype) == "float32"]
    others = {x.op.name for x in calls if not any(map(x.same_as, replaced))}
    if not all(name.rpartition(".")[2] in _VECTOR_FUNCTIONS for name in others):
        return False
    return all(str(buffer_of(region).dtype) in _VECTOR_TYPES for region in body.writes)


def vectors_for(body: SBlock) -> int:
    """Each step of a long formula waits for the one before, so several vectors take turns."""
    steps = len(nodes_in(body.body, (tvm.ir.Call, tirx.Cast)))
    has_polynomial = any(call.op.name in POLYNOMIALS for call in nodes_in(body.body, tvm.ir.Call))
    return 2 if has_polynomial or steps > 12 else 1


def vectorize_loop(schedule: Schedule, loop: LoopRV, lanes: int) -> None:
    """A short loop gets a narrower vector. `with_whole_vectors` later deals with any remainder."""
    size = extent_of(schedule, loop)
    while size is not None and lanes > size:
        lanes //= 2
    if lanes >= MIN_LANES:
        schedule.vectorize(schedule.split(loop, [None, lanes])[1])


def in_blocks(schedule: Schedule, loop: LoopRV, most: int) -> list[LoopRV]:
    """A block that did not divide the loop would put a bounds check in the innermost loop."""
    count = extent_of(schedule, loop) or 1
    size = max(n for n in range(1, max(most, 1) + 1) if count % n == 0)
    return list(schedule.split(loop, [None, size]))


def parallelize(schedule: Schedule, loops: list[LoopRV], work: int, choices: Choices) -> None:
    if (loop := _loop_for_threads(schedule, loops, work, choices)) is not None:
        schedule.parallel(loop)


def spread_rows(schedule: Schedule, loops: list[LoopRV], work: int, choices: Choices) -> None:
    """As `parallelize`, where the caller has shown that the iterations are independent."""
    if (loop := _loop_for_threads(schedule, loops, work, choices)) is not None:
        schedule.annotate(loop, INDEPENDENT_ROWS, 1)


def _loop_for_threads(
    schedule: Schedule, loops: list[LoopRV], work: int, choices: Choices
) -> LoopRV | None:
    """The loops fused into one, or None if threads would not pay."""
    is_wanted = work >= _MIN_PARALLEL_WORK if choices.is_parallel is None else choices.is_parallel
    if not is_wanted or all(extent_of(schedule, loop) == 1 for loop in loops):
        return None
    # LLVM can take minutes over the divisions of a loop that is fused from many symbolic ones.
    # So the last is the first symbolic loop after the outermost, which is often a batch of 1.
    symbolic = [n for n, loop in enumerate(loops) if n and extent_of(schedule, loop) is None]
    loops = loops[: symbolic[0] + 1] if symbolic else loops
    if any(isinstance(schedule.get(x).extent, tirx.Add | tirx.Sub | tirx.Mul) for x in loops):
        # TVM fails to lower a fused loop with a factor such as `n - 2`. LLVM can hang on `2 * n`.
        return max(loops, key=lambda loop: extent_of(schedule, loop) or TYPICAL_SIZE)
    return schedule.fuse(*loops)
