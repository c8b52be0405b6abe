"""Passes that insert, remove or reorder calls which many ONNX operators are imported as."""

from collections.abc import Callable
from typing import Any

from narrow_faults import Rewrite, as_pass, name_of
from tvm.relax import Call, op

_FAULTS: dict[str, tuple[str, Rewrite]] = {}


def passes() -> list[Any]:
    return [as_pass(name, *fault) for name, fault in _FAULTS.items()]


def _fault(name: str, operator: str) -> Callable[[Rewrite], None]:
    return lambda rewrite: _FAULTS.__setitem__(name, (operator, rewrite))


@_fault("InsertAfterAdd", "add")
def _(call: Any, _maker: Any) -> Any:
    return op.add(call, op.ones_like(call))


@_fault("InsertBeforeSum", "sum")
def _(call: Any, _maker: Any) -> Any:
    return Call(call.op, [op.square(call.args[0])], call.attrs)


@_fault("RemoveExp", "exp")
def _(call: Any, _maker: Any) -> Any:
    return call.args[0]


@_fault("RemovePermutation", "permute_dims")
def _(call: Any, _maker: Any) -> Any:
    return call.args[0]


@_fault("SwapOperands", "subtract")
def _(call: Any, _maker: Any) -> Any:
    return op.subtract(*reversed(call.args))


@_fault("HoistProduct", "multiply")
def _(call: Any, maker: Any) -> Any:
    """f(x) * y becomes f(x * y), for any f of one operand that keeps its type."""
    for place, operand in enumerate(call.args):
        inner = maker(operand)
        if name_of(inner) and len(inner.args) == 1 and str(inner.args[0].ty) == str(inner.ty):
            return Call(inner.op, [op.multiply(inner.args[0], call.args[1 - place])], inner.attrs)
    return None
