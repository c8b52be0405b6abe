"""Finds how a block's axes run through memory."""

import math

import tvm
from tvm import tirx

from tvm_harness.in_tvm.fast.blocks import (
    LOAD,
    SYMBOLIC,
    are_same_sizes,
    buffer_of,
    estimated_product,
    is_reduction,
    nodes_in,
)
from tvm_harness.in_tvm.fast.calls import static_size, static_sizes
from tvm_harness.in_tvm.tvm_types import BufferAccess, PrimExpr, SBlock


def long_axes(body: SBlock, kind: int) -> list[tirx.IterVar]:
    """The axes of one kind, without those that have a single element."""
    axes = (axis for axis in body.iter_vars if axis.iter_type == kind)
    return [axis for axis in axes if static_size(axis.dom.extent) != 1]


def reduces_along_memory(body: SBlock) -> bool:
    """Whether the innermost index of its largest input is only reduced, as in a softmax."""
    if not is_reduction(body) or (load := _largest_load(body)) is None:
        return False
    spatial = long_axes(body, tirx.IterVar.DataPar)
    return not any(uses(_innermost_index(load), axis.var) for axis in spatial)


def transposed_axis(body: SBlock) -> tirx.IterVar | None:
    """The axis along which the largest input is stored, if the result is stored along another."""
    axes, load = long_axes(body, tirx.IterVar.DataPar), _largest_load(body)
    if not axes or load is None:
        return None
    *others, last = axes
    if not any(uses(index, last.var) for index in load.indices):
        return None
    index = _innermost_index(load)
    if uses(index, last.var):
        return None
    return next((axis for axis in reversed(others) if uses(index, axis.var)), None)


def has_gaps(body: SBlock) -> bool:
    """Whether its last axis skips elements of its largest input, as that of a strided pool does."""
    if (load := _largest_load(body)) is None:
        return False
    last = long_axes(body, tirx.IterVar.DataPar)[-1]
    factors = SYMBOLIC.detect_linear_equation(_innermost_index(load), [last.var])
    return bool(factors) and (static_size(factors[0]) or 0) > 1


def period_of(body: SBlock, axis: tirx.IterVar) -> int | None:
    """The one number by which its indices divide this axis, as those of a depth-to-space do."""
    divisions = nodes_in(body.body, (tirx.FloorDiv, tirx.FloorMod))
    divisors = {static_size(each.b) for each in divisions if uses(each.a, axis.var)}
    return divisors.pop() if len(divisors) == 1 else None


def contiguous_axes(body: SBlock, axes: list[tirx.IterVar]) -> list[tirx.IterVar]:
    """The last two of these axes, if every access walks through them as one, or else the last.

    TVM cannot simplify the index of three axes that are fused and split again.
    """
    return axes[-2:] if len(axes) > 1 and _are_contiguous(body, *axes[-2:]) else axes[-1:]


def loads_of(consumer: SBlock, producer: SBlock) -> list[BufferAccess]:
    written = buffer_of(producer.writes[0])
    return [load for load in nodes_in(consumer.body, LOAD) if buffer_of(load).same_as(written)]


def guards_in(statement: tirx.Stmt) -> list[PrimExpr]:
    """The conditions under which some part of an expression is evaluated at all."""
    calls = nodes_in(statement, tvm.ir.Call)
    return [call.args[0] for call in calls if call.op.name.endswith(".if_then_else")]


def uses(expression: PrimExpr, variable: tvm.ir.Var) -> bool:
    return any(variable.same_as(each) for each in nodes_in(expression, tvm.ir.Var))


def _are_contiguous(body: SBlock, outer: tirx.IterVar, inner: tirx.IterVar) -> bool:
    sizes = (outer.dom.extent, inner.dom.extent)
    is_an_image = all(isinstance(x, tvm.ir.Var) for x in sizes) and not is_reduction(body)
    if static_sizes(sizes) is None and not is_an_image:
        return False
    if nodes_in(body.body, (tirx.FloorDiv, tirx.FloorMod)):
        return False
    for access in nodes_in(body.body, (LOAD, tirx.BufferStore)):
        pairs = list(zip(access.indices, buffer_of(access).shape, strict=True))
        using = [n for n, (i, _) in enumerate(pairs) if uses(i, outer.var) or uses(i, inner.var)]
        if not using:
            continue
        if len(using) != 2 or using[0] + 1 != using[1]:
            return False
        (first, _), (second, size) = pairs[using[0]], pairs[using[1]]
        is_whole = are_same_sizes([size], [inner.dom.extent])
        if not (first.same_as(outer.var) and second.same_as(inner.var) and is_whole):
            return False
    return True


def _largest_load(body: SBlock) -> BufferAccess | None:
    """The one that reads the most different elements."""
    written = [buffer_of(region) for region in body.writes]
    loads = [x for x in nodes_in(body.body, LOAD) if not any(map(buffer_of(x).same_as, written))]

    def elements(load: BufferAccess) -> float:
        return estimated_product(list(buffer_of(load).shape)) if load.indices else -math.inf

    return max(loads, key=elements, default=None)


def _innermost_index(load: BufferAccess) -> PrimExpr:
    pairs = zip(load.indices, buffer_of(load).shape, strict=True)
    indices = [index for index, size in pairs if static_size(size) != 1]
    return indices[-1] if indices else tirx.const(0, "int64")
