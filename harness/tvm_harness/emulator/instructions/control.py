"""Branches, calls and barriers."""

from tvm_harness.emulator.instructions.operation import Operation, Translator
from tvm_harness.emulator.instructions.warps import meet
from tvm_harness.emulator.operands import Unimplemented, c_name
from tvm_harness.emulator.syntax import items_of


def callee_of(operands: tuple[str, ...]) -> str:
    return next(operand for operand in operands if not operand.startswith("("))


def _branch(op: Operation) -> str:
    op.take("uni")
    return f"goto {c_name(op.operands[0])};"


def _return(op: Operation) -> str:
    op.take("uni")
    return "return;"


def _call(op: Operation) -> str:
    op.take("uni")
    names = [name for operand in op.operands if operand[0] == "(" for name in items_of(operand)]
    pointers = [op.scope.parameter(name) for name in names]
    if None in pointers:
        raise Unimplemented
    given = "".join(f"{pointer}, " for pointer in pointers)
    return f"{c_name(callee_of(op.operands))}(thread, (void *[]){{{given}0}});"


def _barrier(op: Operation) -> str:
    op.ignore(("cta", "aligned"))
    # With a second operand, only some of the block's threads wait.
    if not op.take("sync") or len(op.operands) > 1:
        raise Unimplemented
    if op.take("warp"):
        return meet(op, op.read(0, "b32"))
    op.waits = True
    return "emulator_barrier();"


def _dependent_launch(op: Operation) -> str:
    return op.choose({"wait": "emulator_wait_for_earlier_kernels();", "launch_dependents": ""})


TRANSLATORS: dict[str, Translator] = {
    **{"bra": _branch, "ret": _return, "exit": _return, "call": _call},
    **{"bar": _barrier, "barrier": _barrier, "trap": lambda _: "emulator_trap();"},
    "griddepcontrol": _dependent_launch,
}
