"""Finds the calls in a module, and the kernels that have a schedule."""

import tvm
from tvm import IRModule, relax, tirx

from tvm_harness.wire.build_spec import IS_SCHEDULED


def calls_of(module: IRModule, operator: str) -> list[relax.Call]:
    wanted = tvm.ir.Op.get(operator)
    calls = []

    def visit(expr: relax.Expr) -> None:
        if isinstance(expr, relax.Call) and expr.op.same_as(wanted):
            calls.append(expr)

    for function in module.functions.values():
        if isinstance(function, relax.Function):
            relax.analysis.post_order_visit(function, visit)
    return calls


def called_kernels(module: IRModule) -> dict[str, relax.Call]:
    """The first call of each kernel. The module must still call them through `call_tir`."""
    first_calls: dict[str, relax.Call] = {}
    for call in calls_of(module, "relax.call_tir"):
        first_calls.setdefault(call.args[0].name_hint, call)
    return first_calls


def scheduled_kernels(module: IRModule) -> set[str]:
    return {
        var.name_hint
        for var, function in module.functions.items()
        if isinstance(function, tirx.PrimFunc) and IS_SCHEDULED in function.attrs
    }
