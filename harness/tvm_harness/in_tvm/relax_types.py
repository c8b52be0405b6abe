"""Reads Relax types as plain shapes, with each symbolic size at its value in the test."""

import operator
from collections.abc import Callable
from typing import Any

import tvm
from tvm import relax

from tvm_harness.wire.jobs import InferredType

_BINARY: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
    "Div": lambda a, b: int(a / b),
    "Min": min,
    "Max": max,
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
    "EQ": operator.eq,
    "NE": operator.ne,
}


def describe_type(ty: Any, dims: dict[str, int]) -> InferredType:
    if isinstance(ty, relax.TensorType):
        dtype = str(ty.dtype) if ty.dtype is not None else None
        shape: tuple[int | None, ...] | None = None if ty.ndim < 0 else (None,) * ty.ndim
        if (values := getattr(ty.shape, "values", None)) is not None:
            shape = tuple(size_at(describe_size(value), dims) for value in values)
        return InferredType(shape, dtype or None, is_shapeless=values is None)
    # The importer represents small integer tensors as shapes and scalars, so their rank is
    # meaningless.
    if isinstance(ty, relax.ShapeType) and ty.ndim >= 0:
        return InferredType(count=ty.ndim)
    return InferredType(count=1 if isinstance(ty, tvm.ir.PrimType) else None)


def leaves(ty: Any) -> list[Any]:
    if isinstance(ty, relax.TupleType):
        return [leaf for field in ty.fields for leaf in leaves(field)]
    return [ty]


def describe_size(expr: Any) -> Any:
    """As JSON: a number, a symbol's name, or a list of an operation and its operands."""
    kind = type(expr).__name__
    if kind == "IntImm":
        return int(expr.value)
    if kind.endswith("Var"):
        return str(expr.name)
    if kind == "Cast":
        return describe_size(expr.value)
    if kind == "Select":
        return [kind, *map(describe_size, (expr.condition, expr.true_value, expr.false_value))]
    return [kind, describe_size(expr.a), describe_size(expr.b)] if kind in _BINARY else None


def size_at(size: Any, dims: dict[str, int]) -> int | None:
    if not isinstance(size, list):
        return dims.get(size) if isinstance(size, str) else size
    kind, (a, b, *rest) = size[0], (size_at(operand, dims) for operand in size[1:])
    if kind == "Select":
        return None if a is None else b if a else rest[0]
    if a is None or b is None or (b == 0 and kind in ("FloorDiv", "FloorMod", "Div")):
        return None
    return int(_BINARY[kind](a, b))
