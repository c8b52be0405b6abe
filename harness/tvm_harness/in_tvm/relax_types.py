"""Reads Relax types as plain shapes, with each symbolic size at its value in the test."""

import operator
from collections.abc import Callable

import tvm
from tvm import IRModule, relax

from tvm_harness.in_tvm.fast.named_sizes import named_sizes_of
from tvm_harness.in_tvm.tvm_types import PrimExpr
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


def describe_type(ty: relax.Type, dims: dict[str, int]) -> InferredType:
    if isinstance(ty, relax.TensorType):
        dtype = str(ty.dtype) if ty.dtype is not None else None
        shape: tuple[int | None, ...] | None = None if ty.ndim < 0 else (None,) * ty.ndim
        if (values := getattr(ty.shape, "values", None)) is not None:
            shape = tuple(size_at(value, dims) for value in values)
        return InferredType(shape, dtype or None, is_shapeless=values is None)
    # The importer represents small integer tensors as shapes and scalars, so their rank is
    # meaningless.
    if isinstance(ty, relax.ShapeType) and ty.ndim >= 0:
        return InferredType(count=ty.ndim)
    return InferredType(count=1 if isinstance(ty, tvm.ir.PrimType) else None)


def leaves(ty: relax.Type) -> list[relax.Type]:
    if isinstance(ty, relax.TupleType):
        return [leaf for field in ty.fields for leaf in leaves(field)]
    return [ty]


def dims_in(module: IRModule, dims: dict[str, int]) -> dict[str, int]:
    """`dims`, and the values that follow for the sizes that the level `fast` has named."""
    named = {name: size_at(size, dims) for name, size in named_sizes_of(module["main"]).items()}
    return dims | {name: value for name, value in named.items() if value is not None}


def size_at(size: PrimExpr, dims: dict[str, int]) -> int | None:
    """The value of a size, if `dims` has all its symbols."""
    kind = type(size).__name__
    if kind == "IntImm":
        return int(size.value)
    if kind.endswith("Var"):
        return dims.get(str(size.name))
    if kind == "Cast":
        return size_at(size.value, dims)
    if kind == "Select":
        condition = size_at(size.condition, dims)
        if condition is None:
            return None
        return size_at(size.true_value if condition else size.false_value, dims)
    if kind not in _BINARY:
        return None
    a = size_at(size.a, dims)
    b = size_at(size.b, dims)
    if a is None or b is None or (b == 0 and kind in ("FloorDiv", "FloorMod", "Div")):
        return None
    return int(_BINARY[kind](a, b))
