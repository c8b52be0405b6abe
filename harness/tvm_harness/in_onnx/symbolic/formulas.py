"""Sizes as formulas of symbols, and the integer tensors that are computed from sizes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import sympy

from tvm_harness.wire.tensors import Tensor

# A sympy expression in expanded form, so that equal sizes compare equal.
Formula: TypeAlias = Any
Shape: TypeAlias = tuple[Formula, ...]
Attributes: TypeAlias = Mapping[str, Any]


class Undecided(Exception):
    """The result depends on the values of the symbols."""


def size_symbol(name: str) -> Formula:
    return sympy.Symbol(name, integer=True, nonnegative=True)


def formulas(values: Any) -> Tensor:
    """An array of formulas. A truth value becomes 0 or 1."""
    convert = np.frompyfunc(lambda x: sympy.expand(x if hasattr(x, "args") else int(x)), 1, 1)
    return np.asarray(convert(np.asarray(values, object)), object)


def is_numeric(values: Tensor | Sequence[Formula]) -> bool:
    return all(each.is_Integer for each in np.asarray(values, object).flat)


def numbers(values: Tensor | Sequence[Formula]) -> Tensor:
    if not is_numeric(values):
        raise Undecided
    return np.asarray(values, object).astype(np.int64)


def count_of(shape: Sequence[Formula]) -> Formula:
    return sympy.expand(math.prod(shape))


def exact_quotient(dividend: Formula, divisor: Formula) -> Formula | None:
    if divisor == 0:
        return None
    quotient = sympy.expand(sympy.cancel(dividend / divisor))
    return quotient if quotient.is_integer else None


def _divide(dividend: Formula, divisor: Formula) -> Formula:
    """ONNX rounds towards zero."""
    if (quotient := exact_quotient(dividend, divisor)) is not None:
        return quotient
    if not (dividend.is_nonnegative and divisor.is_positive):
        raise Undecided
    return sympy.floor(dividend / divisor)


def _decide(relation: Formula) -> bool:
    if relation not in (sympy.true, sympy.false):
        raise Undecided
    return bool(relation)


_ELEMENTWISE: dict[str, Callable[..., Formula]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _divide,
    "Neg": operator.neg,
    "Abs": lambda a: a if _decide(a >= 0) else -a,
    "Max": lambda *given: reduce(lambda a, b: a if _decide(a - b >= 0) else b, given),
    "Min": lambda *given: reduce(lambda a, b: a if _decide(a - b <= 0) else b, given),
    "Equal": lambda a, b: _decide(sympy.Eq(a, b)),
    "Less": lambda a, b: _decide(a - b < 0),
    "Greater": lambda a, b: _decide(a - b > 0),
    "Not": lambda a: 1 - a,
    "Where": lambda condition, a, b: a if condition else b,
}
# Their results have the values of their first input, in the shape that was inferred.
RESHAPING = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")


def evaluate(
    op: str, inputs: Sequence[Tensor], attributes: Attributes, shape: Sequence[int]
) -> Tensor:
    """The result of an operator on formulas. `shape` is the result's shape."""
    if op in _ELEMENTWISE:
        return formulas(np.frompyfunc(_ELEMENTWISE[op], len(inputs), 1)(*inputs))
    if op in (*RESHAPING, "Cast"):
        return inputs[0].reshape(shape)
    if op == "Expand":
        return np.broadcast_to(inputs[0], shape)
    if op == "Concat":
        return np.concatenate(inputs, attributes["axis"])
    if op == "Gather":
        return formulas(np.take(inputs[0], numbers(inputs[1]), attributes.get("axis", 0)))
    if op == "ReduceProd" and math.prod(shape) == 1:
        return formulas(np.full(shape, count_of(list(inputs[0].flat)), object))
    if op == "Slice" and inputs[0].ndim == 1 and len(inputs) > 2:
        start, end, *rest = (numbers(each).item() for each in inputs[1:])
        return inputs[0][start : end : rest[1] if len(rest) > 1 else 1]
    raise Undecided
