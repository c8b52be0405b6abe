"""Reads the blocks of a kernel, and holds what the rules for its schedule share."""

import math
from dataclasses import dataclass
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from tvm_harness.in_tvm.fast.calls import static_size
from tvm_harness.in_tvm.fast.cpu.registers import MIN_LANES

# What a symbolic size is taken to be, when the work of a loop is estimated.
TYPICAL_SIZE = 64
# With fewer operations than this, waking the other threads takes longer than the work does.
_MIN_PARALLEL_WORK = 2**14
_VECTOR_TYPES = ("float32", "int32", "int16", "int8", "uint8")
_VECTOR_FUNCTIONS = (
    *("exp", "sigmoid", "tanh", "erf", "pow", "log", "sqrt", "rsqrt", "fabs", "isnan"),
    *("floor", "ceil", "round", "nearbyint", "if_then_else"),
    *("reinterpret", "bitwise_or", "call_llvm_pure_intrin"),
)
# TVM 0.27 renamed this class.
LOAD = getattr(tvm.ir, "TensorLoad", tirx.BufferLoad)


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


def blocks_of(schedule: Any) -> list[Any]:
    return list(schedule.get_child_blocks(schedule.get_sblock("root")))


def extent_of(schedule: Any, loop: Any) -> int | None:
    return static_size(schedule.get(loop).extent)


def is_reduction(body: Any) -> bool:
    return bool(reduced_sizes(body))


def spatial_sizes(body: Any) -> list[Any]:
    return [axis.dom.extent for axis in body.iter_vars if axis.iter_type == tirx.IterVar.DataPar]


def reduced_sizes(body: Any) -> list[Any]:
    return [axis.dom.extent for axis in body.iter_vars if axis.iter_type == tirx.IterVar.CommReduce]


def estimated_product(sizes: list[Any]) -> int:
    return math.prod(static_size(size) or TYPICAL_SIZE for size in sizes)


def work_of(body: Any) -> int:
    return estimated_product([axis.dom.extent for axis in body.iter_vars])


def buffer_of(region: Any) -> Any:
    """TVM 0.27 renamed this field."""
    return region.source if hasattr(region, "source") else region.buffer


def are_same_sizes(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(map(tvm_ffi.structural_equal, first, second))


def is_simple_nest(schedule: Any, block: Any) -> bool:
    """Whether it is one assignment, with one loop for each axis and the reductions innermost."""
    body, loops = schedule.get(block), [schedule.get(loop) for loop in schedule.get_loops(block)]
    kinds = [int(axis.iter_type) for axis in body.iter_vars]
    if kinds != sorted(kinds) or any(kind > tirx.IterVar.CommReduce for kind in kinds):
        return False
    if not (is_reduction(body) or hasattr(body.body, "indices")) or schedule.get_child_blocks(
        block
    ):
        return False
    if not loops:
        return True
    pairs = zip(getattr(loops[-1].body, "iter_values", ()), loops, strict=False)
    return sum(value.same_as(loop.loop_var) for value, loop in pairs) == len(loops) == len(kinds)


def nodes_in(root: Any, kinds: Any) -> list[Any]:
    """The nodes of one class, or of a tuple of classes, in a statement or an expression."""
    nodes: list[Any] = []
    tvm_ffi.structural_walk(root, (kinds, nodes.append))
    return nodes


def can_be_vectorized(body: Any) -> bool:
    """TVM cannot lower every function or type as a vector. The rest is left to LLVM."""
    calls = nodes_in(body.body, tvm.ir.Call)
    if not all(call.op.name.rpartition(".")[2] in _VECTOR_FUNCTIONS for call in calls):
        return False
    return all(str(buffer_of(region).dtype) in _VECTOR_TYPES for region in body.writes)


def vectorize_loop(schedule: Any, loop: Any, lanes: int, size: int | None) -> None:
    """`size` is the length of the axis that the loop runs along.

    If no vector divides it, TVM would compute all of it lane by lane, so it is left to LLVM.
    """
    if (width := math.gcd(size or 1, lanes)) >= MIN_LANES:
        schedule.vectorize(schedule.split(loop, [None, width])[1])


def parallelize(schedule: Any, loops: list[Any], work: int, choices: Choices) -> None:
    is_wanted = work >= _MIN_PARALLEL_WORK if choices.is_parallel is None else choices.is_parallel
    if not is_wanted or all(extent_of(schedule, loop) == 1 for loop in loops):
        return
    if any(_is_sum(schedule.get(loop).extent) for loop in loops):
        # TVM fails to lower a fused loop whose extent has a factor such as `n - 2`.
        schedule.parallel(max(loops, key=lambda loop: extent_of(schedule, loop) or TYPICAL_SIZE))
    else:
        schedule.parallel(schedule.fuse(*loops))


def _is_sum(size: Any) -> bool:
    if isinstance(size, tirx.Mul):
        return _is_sum(size.a) or _is_sum(size.b)
    return isinstance(size, tirx.Add | tirx.Sub)
