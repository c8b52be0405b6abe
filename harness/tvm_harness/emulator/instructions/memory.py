"""Loads, stores and atomics, each of which the driver checks."""

from tvm_harness.emulator.instructions.operation import Operation, Translator
from tvm_harness.emulator.operands import HALVES, Unimplemented, computed_as
from tvm_harness.emulator.syntax import items_of

# Cache hints and memory orderings have no effect when one thread runs at a time.
_HINTS = {
    *("nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "volatile", "weak", "noftz", "sc"),
    *("relaxed", "acquire", "release", "acq_rel", "cta", "gpu", "sys", "gl"),
    *("L2::64B", "L2::128B", "L2::256B"),
}
_CHANGES = {
    **{"add": "a + b", "min": "a < b ? a : b", "max": "a > b ? a : b"},
    **{"and": "a & b", "or": "a | b", "xor": "a ^ b", "exch": "b", "cas": "a == b ? c : a"},
    **{"inc": "a >= b ? 0 : a + 1", "dec": "a == 0 || a > b ? b : a - 1"},
}


def _moved(op: Operation, place: int) -> tuple[list[str], str, str]:
    """The registers, their type, and the arguments that name their place in memory."""
    op.ignore(_HINTS)
    is_vector = op.take("v2", "v4", "v8")
    values = items_of(op.operands[1 - place]) if is_vector else [op.operands[1 - place]]
    kind = f"b{op.bits}" if op.type.startswith(HALVES) else op.type
    return values, kind, f"{op.address(place)}, {len(values) * op.bits // 8}"


def _load(op: Operation) -> str:
    is_parameter, space = "param" in op.modifiers, op.space()
    values, kind, place = _moved(op, 1)
    pointer = f"load_global({place})" if space == "GLOBAL" else f"emulator_load({space}, {place})"
    pointer = _parameter(op, 1) if is_parameter else pointer
    writes = (op.scope.write(value, kind, f"p[{i}]") for i, value in enumerate(values))
    return f"const {computed_as(kind)} *p = (const void *)({pointer});{''.join(writes)}"


def _store(op: Operation) -> str:
    is_parameter, space = "param" in op.modifiers, op.space()
    values, kind, place = _moved(op, 0)
    code = f"{computed_as(kind)} t[] = {{{', '.join(op.scope.read(v, kind) for v in values)}}};"
    if is_parameter:
        return f"{code}__builtin_memcpy({_parameter(op, 0)}, t, sizeof t);"
    return f"{code}emulator_store({space}, {place}, t);"


def _parameter(op: Operation, place: int) -> str:
    if op.scope.parameter(op.operands[place].strip("[] ").partition("+")[0].strip()) is None:
        raise Unimplemented
    return op.address(place)


def _atomic(op: Operation) -> str:
    op.ignore(_HINTS)
    at, kind, change = int(op.name == "atom"), op.type, op.choose(_CHANGES)
    if kind.endswith("x2"):
        raise Unimplemented
    cell = "u16" if kind in HALVES else computed_as(kind)
    code = f"{cell} *p = emulator_atomic({op.space()}, {op.address(at)}, {op.bits // 8});"
    given = {"a": f"from_{kind}(*p)" if kind in HALVES else "*p"}
    given |= {"bc"[i]: op.read(at + 1 + i, kind) for i in range(len(op.operands) - at - 1)}
    code += "".join(f"{computed_as(kind)} {name} = {value};" for name, value in given.items())
    code += f"*p = to_{kind}({change}, NEAREST);" if kind in HALVES else f"*p = {change};"
    return code + (op.write(kind, "a") if at else "")


def _copy(op: Operation) -> str:
    """`cp.async` from global to shared memory, and the instructions that wait for it."""
    op.ignore(_HINTS)
    if not op.take("async"):
        raise Unimplemented
    if op.take("commit_group"):
        return "emulator_commit_copies();"
    if op.take("wait_all"):
        return "emulator_commit_copies();emulator_wait_for_copies(0);"
    if op.take("wait_group"):
        return f"emulator_wait_for_copies({op.read(0, 'u32')});"
    if (op.space(), op.space()) != ("SHARED", "GLOBAL") or len(op.operands) > 4:
        raise Unimplemented
    # With a fourth operand, only so many bytes are read, and the rest are zeros.
    sizes = f"{op.read(2, 'u32')}, {op.read(len(op.operands) - 1, 'u32')}"
    return f"emulator_start_copy({op.address(0)}, {op.address(1)}, {sizes});"


def _fence(op: Operation) -> str:
    op.ignore(_HINTS)
    return ""


TRANSLATORS: dict[str, Translator] = {
    **{"ld": _load, "ldu": _load, "st": _store, "atom": _atomic, "red": _atomic},
    **{"membar": _fence, "fence": _fence, "cp": _copy},
}
