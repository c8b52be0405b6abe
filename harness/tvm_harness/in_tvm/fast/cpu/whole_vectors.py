"""Keeps a loop vectorized when a condition depends on the lane, as at the end of a row.

TVM would compute every vector of such a loop lane by lane. Here only those are that straddle the
end of a row, of its padding, or of a part of a concatenation.
"""

from collections.abc import Mapping
from functools import partial

import tvm
import tvm_ffi
from tvm import tirx
from tvm.tirx import PrimFunc

from tvm_harness.in_tvm.fast.blocks import LOAD, SYMBOLIC, buffer_of, nodes_in, with_body
from tvm_harness.in_tvm.fast.calls import static_size
from tvm_harness.in_tvm.fast.cpu.accesses import guards_in, uses
from tvm_harness.in_tvm.tvm_types import PrimExpr

_ORDERINGS = (tirx.LT, tirx.LE, tirx.GT, tirx.GE)
_NARROW_LANES = 8


def with_whole_vectors(kernel: PrimFunc) -> PrimFunc:
    for rewrite in (partial(_with_remainder_apart, kernel), _with_uniform_conditions):
        kernel = with_body(kernel, tvm_ffi.structural_map(kernel.body, (tirx.For, rewrite)))
    return kernel


def _with_remainder_apart(kernel: PrimFunc, loop: tirx.For) -> tirx.Stmt:
    """Split the loop over the vectors of a row into the whole ones and the remaining elements."""
    lanes = loop.body
    if not _is_vectorized(lanes) or not isinstance(check := plain_body_of(lanes), tirx.IfThenElse):
        return loop
    *others, end = _conjuncts_of(check.condition, lanes.loop_var)
    if not isinstance(end, tirx.LT) or any(uses(each, lanes.loop_var) for each in others):
        return loop
    index, size, statement = end.a, end.b, check.then_case
    if any(uses(each, loop.loop_var) for each in others):
        return loop
    if not SYMBOLIC.Analyzer().can_prove_equal(
        index, loop.loop_var * lanes.extent + lanes.loop_var
    ):
        return loop
    whole = size // lanes.extent
    vector = tirx.For(lanes.loop_var, lanes.min, lanes.extent, lanes.kind, statement)
    last = substitute(statement, {loop.loop_var: whole})
    rest = size % lanes.extent
    kind = lanes.kind if (static_size(rest) or 0) > 1 else tirx.ForKind.SERIAL
    remainder = loop_like(lanes, rest, kind, last)
    if _can_be_repeated(kernel, statement, lanes.loop_var):
        if static_size(size) is None and lanes.extent > _NARROW_LANES:
            narrow = _in_narrow_vectors(loop, statement, size)
            remainder = either(tirx.all(size >= _NARROW_LANES, rest > 0), narrow, remainder)
        # One more vector ends with the row, and computes some elements again.
        ending = {loop.loop_var: loop.min, lanes.loop_var: lanes.loop_var + size - lanes.extent}
        overlapping = loop_like(lanes, lanes.extent, lanes.kind, substitute(statement, ending))
        is_needed = tirx.all(size > lanes.extent, size % lanes.extent > 0)
        remainder = either(is_needed, overlapping, remainder)
    both = tirx.SeqStmt([tirx.For(loop.loop_var, loop.min, whole, loop.kind, vector), remainder])
    return tirx.IfThenElse(tirx.all(*others), both, None) if others else both


def _in_narrow_vectors(loop: tirx.For, statement: tirx.Stmt, size: PrimExpr) -> tirx.For:
    """A row that is shorter than one of the loop's vectors. The last one ends with the row."""
    lanes, step = loop.body, tirx.Var("step", str(size.ty.dtype))
    start = tirx.min(step * _NARROW_LANES, size - _NARROW_LANES)
    moved = substitute(statement, {loop.loop_var: loop.min, lanes.loop_var: start + lanes.loop_var})
    vector = loop_like(lanes, _NARROW_LANES, lanes.kind, moved)
    return tirx.For(step, 0, tirx.ceildiv(size, _NARROW_LANES), tirx.ForKind.SERIAL, vector)


def _can_be_repeated(kernel: PrimFunc, store: tirx.BufferStore, lane: tvm.ir.Var) -> bool:
    """TVM may give a buffer of the kernel the memory of another one that it is computed from."""
    written = buffer_of(store)
    read = [buffer_of(load) for load in nodes_in(store, LOAD) if uses(load, lane)]
    if any(map(written.same_as, read)):
        return False
    inner = [each for each in (written, *read) if not any(map(each.same_as, kernel.params))]
    return len(inner) < 2 or not inner[0].same_as(written)


def _conjuncts_of(condition: PrimExpr, lane: tvm.ir.Var) -> list[PrimExpr]:
    """Those that depend on the lane come last."""
    if not isinstance(condition, tirx.And):
        return [condition]
    parts = [each for side in (condition.a, condition.b) for each in _conjuncts_of(side, lane)]
    return sorted(parts, key=lambda each: uses(each, lane))


def _with_uniform_conditions(loop: tirx.For) -> tirx.Stmt:
    """A linear comparison is the same in all lanes if it is the same in the first and the last."""
    if not _is_vectorized(loop):
        return loop
    lane, statement = loop.loop_var, plain_body_of(loop)
    if not isinstance(statement, tirx.IfThenElse | tirx.BufferStore):
        return loop
    comparisons, agreements = [], []

    def of_first_lane(comparison: PrimExpr) -> PrimExpr:
        if not uses(comparison, lane) or nodes_in(comparison, LOAD):
            return comparison
        if not SYMBOLIC.detect_linear_equation(comparison.a - comparison.b, [lane]):
            return comparison
        first, last = (substitute(comparison, {lane: n}) for n in (loop.min, loop.extent - 1))
        comparisons.append(comparison)
        agreements.append(tirx.any(tirx.all(first, last), tirx.Not(tirx.any(first, last))))
        return first

    uniform = tvm_ffi.structural_map(statement, (_ORDERINGS, of_first_lane))
    straddling = loop_like(loop, loop.extent, tirx.ForKind.SERIAL, statement)
    if any(uses(condition, lane) for condition in guards_in(uniform)):
        return straddling  # TVM would come to the same, but fails on a Let on its way there
    if not comparisons:
        return loop
    vector = tirx.For(lane, loop.min, loop.extent, loop.kind, uniform)
    count = (
        _lanes_before_the_end(loop, statement, comparisons[0]) if len(comparisons) == 1 else None
    )
    if count == 0:
        return vector
    if count is None:
        return either(tirx.all(*agreements), vector, straddling)
    # If TVM could solve this for the loops around it, a tile of sums might not stay in registers.
    last = substitute(comparisons[0].a, {lane: loop.extent - 1})
    is_whole = tirx.bitwise_or(last, tirx.const(0, str(last.ty.dtype))) < comparisons[0].b
    return either(is_whole, vector, loop_like(loop, count, loop.kind, uniform))


def _lanes_before_the_end(loop: tirx.For, statement: tirx.Stmt, comparison: PrimExpr) -> int | None:
    """How many lanes of the last vector are in use, if this is the check for the end of the row."""
    checks = (
        nodes_in(statement.condition, tirx.LT) if isinstance(statement, tirx.IfThenElse) else []
    )
    if not any(tvm_ffi.structural_equal(comparison, each) for each in checks):
        return None
    return static_size(
        SYMBOLIC.Analyzer().simplify((comparison.b - comparison.a + loop.loop_var) % loop.extent)
    )


def either(condition: PrimExpr, first: tirx.Stmt, second: tirx.Stmt) -> tirx.Stmt:
    if isinstance(condition, tirx.IntImm):
        return first if condition.value else second
    return tirx.IfThenElse(condition, first, second)


def _is_vectorized(loop: tirx.Stmt) -> bool:
    return isinstance(loop, tirx.For) and int(loop.kind) == int(tirx.ForKind.VECTORIZED)


def plain_body_of(loop: tirx.For) -> tirx.Stmt:
    """A block that is one assignment becomes that assignment, in terms of the loops around it."""
    realized = loop.body
    block = getattr(realized, "block", None)
    if block is None or block.init is not None or not isinstance(block.body, tirx.BufferStore):
        return realized
    axes = [axis.var for axis in block.iter_vars]
    statement = substitute(block.body, dict(zip(axes, realized.iter_values, strict=True)))
    return tirx.IfThenElse(realized.predicate, statement, None)


def loop_like(lanes: tirx.For, count: PrimExpr, kind: int, statement: tirx.Stmt) -> tirx.For:
    lane = tirx.Var("lane", str(lanes.loop_var.ty.dtype))
    statement = substitute(statement, {lanes.loop_var: lane})
    return tirx.For(lane, lanes.min, count, kind, statement)


def substitute(node: tvm.ir.Node, values: Mapping[tvm.ir.Var, PrimExpr]) -> tvm.ir.Node:
    def value_of(variable: tvm.ir.Var) -> PrimExpr:
        if variable not in values:
            return variable
        return values[variable].astype(str(variable.ty.dtype))

    return tvm_ffi.structural_map(node, (tvm.ir.Var, value_of))
