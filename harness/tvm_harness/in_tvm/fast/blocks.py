"""Reads the blocks of a kernel."""

import math
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from tvm_harness.in_tvm.fast.calls import static_size

# What a symbolic size is taken to be, when the work of a loop is estimated.
TYPICAL_SIZE = 64
# TVM 0.27 renamed this class.
LOAD = getattr(tvm.ir, "TensorLoad", tirx.BufferLoad)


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
    body = schedule.get(block)
    loops = [schedule.get(loop) for loop in schedule.get_loops(block)]
    kinds = [int(axis.iter_type) for axis in body.iter_vars]
    if kinds != sorted(kinds) or any(kind > tirx.IterVar.CommReduce for kind in kinds):
        return False
    is_assignment = is_reduction(body) or hasattr(body.body, "indices")
    if not is_assignment or schedule.get_child_blocks(block):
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


def all_blocks(kernel: Any) -> list[Any]:
    """Empty for a kernel that was written without blocks."""
    if not hasattr(kernel.body, "block"):
        return []
    return nodes_in(kernel.body, type(kernel.body.block))
