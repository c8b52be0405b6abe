"""Finds the operands of a failed broadcast, which TVM's messages leave out."""

import contextlib
import re
from collections.abc import Callable
from typing import Any, TypeVar

import tvm
from tvm import relax

from tvm_harness.in_tvm.relax_types import describe_type
from tvm_harness.wire.worker_errors import Broadcast, Cause, JobError

T = TypeVar("T")
_OPERATORS = (
    "add subtract multiply divide power maximum minimum mod floor_mod floor_divide where matmul "
    "equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor"
)


def explaining(action: Callable[[], T]) -> T:
    """Call `action`. If a broadcast fails, repeat it with tracing and raise with the operands."""
    try:
        return action()
    except Exception as error:
        refused = _refused_in(action) if "broadcast" in str(error).lower() else []
        if not refused:
            raise
        raise JobError(Cause.TVM, str(error), broadcast=refused[-1]) from error


def _refused_in(action: Callable[[], object]) -> list[Broadcast]:
    refused: list[Broadcast] = []
    for name in _OPERATORS.split():
        for hook in ("FInferType", "FRelaxInferLayout"):
            with contextlib.suppress(Exception):  # some releases do not have it
                _watch(tvm.ir.Op.get(f"relax.{name}"), hook, refused.append)
    with contextlib.suppress(Exception):
        action()
    return refused


def _watch(operator: tvm.ir.Op, hook: str, tell: Callable[[Broadcast], None]) -> None:
    original = operator.get_attr(hook)

    def watched(call: relax.Call, *context: Any) -> Any:
        try:
            return original(call, *context)
        except Exception:
            operands = list(call.args)[-2:]
            known = context[-1] if hook == "FRelaxInferLayout" else {}
            found = [re.search(r"Layout\((\w+)\)", str(known.get(each))) for each in operands]
            layouts = tuple(layout[1] if layout else "" for layout in found)
            shapes = tuple(describe_type(each.ty, {}).shape or () for each in operands)
            tell(Broadcast(str(operator.name), shapes, layouts))
            raise

    if original is not None:
        operator.set_attr(hook, watched, 100)
