"""Finds the translator of an instruction."""

import re
from dataclasses import replace

from tvm_harness.emulator.instructions import (
    comparisons,
    control,
    conversions,
    floats,
    integers,
    memory,
    warps,
)
from tvm_harness.emulator.instructions.operation import Operation
from tvm_harness.emulator.operands import FLOATS, Scope, Unimplemented
from tvm_harness.emulator.syntax import Instruction

_FOR_ANY_TYPE = (
    comparisons.TRANSLATORS
    | control.TRANSLATORS
    | conversions.TRANSLATORS
    | memory.TRANSLATORS
    | warps.TRANSLATORS
)
NAMES = frozenset(_FOR_ANY_TYPE | floats.TRANSLATORS | integers.TRANSLATORS)


def translate(instruction: Instruction, scope: Scope, site: int) -> tuple[str, bool]:
    """Return its C code, and whether it waits for other threads."""
    op = Operation(instruction, scope, site)
    is_paired = bool(op.types) and op.type.endswith("x2")
    if is_paired and (op.name in floats.TRANSLATORS or op.name == "set"):
        return _by_halves(instruction, scope, site), False
    by_type = floats if op.types and op.type in FLOATS else integers
    translator = _FOR_ANY_TYPE.get(op.name) or by_type.TRANSLATORS.get(op.name)
    if translator is None or (is_paired and op.name not in ("ld", "st", "mov")):
        raise Unimplemented
    code = translator(op)
    if op.modifiers:
        raise Unimplemented
    return code, op.waits


def _by_halves(instruction: Instruction, outer: Scope, site: int) -> str:
    """An instruction on a packed pair is translated as the scalar instruction, twice."""
    scope = Scope(outer, {"low<": "b16", "high<": "b16"})
    pairs = [f"{{low{place}, high{place}}}" for place in range(len(instruction.operands))]
    steps = [
        scope.write(pair, "b32", outer.read(operand, "b32"))
        for pair, operand in zip(pairs[1:], instruction.operands[1:], strict=True)
    ]
    opcode = re.sub(r"\b([us])32\b", r"\g<1>16", re.sub(r"(?<=f16)x2", "", instruction.opcode))
    for half in ("low", "high"):
        operands = tuple(f"{half}{place}" for place in range(len(pairs)))
        steps.append(
            translate(replace(instruction, opcode=opcode, operands=operands), scope, site)[0]
        )
    steps.append(outer.write(instruction.operands[0], "b32", scope.read(pairs[0], "b32")))
    return scope.declarations() + "".join(f"{{{step}}}" for step in steps)
