"""Works out which part of each axis a Slice takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import sympy

from tvm_harness.in_onnx.symbolic.formulas import Formula, Shape, Undecided, is_numeric, numbers
from tvm_harness.wire.tensors import Tensor

# Exporters write "to the end" as the largest int32 or int64.
_TO_THE_END = 2**31 - 1


class Span(NamedTuple):
    axis: int
    start: Formula
    end: Formula


def spans_of(shape: Shape, operands: Sequence[Tensor | None]) -> list[Span]:
    """`operands` are the starts, ends, axes and steps. Only steps of 1 are decided.

    A symbolic bound is assumed to lie inside its axis, as TVM assumes.
    """
    starts, ends, axes, steps = [*operands, None, None][:4]
    if starts is None or ends is None or (steps is not None and (numbers(steps) != 1).any()):
        raise Undecided
    places = range(len(starts)) if axes is None else numbers(axes) % len(shape)
    spans = []
    for axis, start, end in zip(places, starts, ends, strict=True):
        size = shape[axis]
        if is_numeric([size, start, end]):
            first, last, _ = slice(int(start), int(end)).indices(int(size))
            spans.append(Span(int(axis), sympy.Integer(first), sympy.Integer(max(first, last))))
        else:
            first = start if start == 1 else _position(start, size)
            spans.append(Span(int(axis), first, _position(end, size)))
    return spans


def _position(bound: Formula, size: Formula) -> Formula:
    if not bound.is_Integer:
        if bound.is_nonnegative:
            return bound
        if bound.is_nonpositive:
            return size + bound
    elif size.is_Integer:
        return sympy.Integer(slice(int(bound), None).indices(int(size))[0])
    elif bound >= _TO_THE_END:
        return size
    elif bound == 0 or bound <= -_TO_THE_END:
        return sympy.Integer(0)
    elif bound == -1:
        return size - 1
    raise Undecided
