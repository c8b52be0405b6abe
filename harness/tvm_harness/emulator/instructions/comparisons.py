"""Comparisons and selections."""

from tvm_harness.emulator.instructions.operation import Operation, Translator
from tvm_harness.emulator.operands import FLOATS

_ORDERED = {"eq": "a == b", "ne": "a < b || a > b", "lt": "a < b", "le": "a <= b"}
_ORDERED |= {"gt": "a > b", "ge": "a >= b"}
_TESTS = {
    **_ORDERED,
    **{f"{name}u": f"{test} || a != a || b != b" for name, test in _ORDERED.items()},
    **{"lo": "a < b", "ls": "a <= b", "hi": "a > b", "hs": "a >= b"},
    **{"num": "a == a && b == b", "nan": "a != a || b != b"},
}
_JOINS = {"and": " & c", "or": " | c", "xor": " ^ c"}


def _compared(op: Operation) -> tuple[str, str]:
    """Code that sets `t`, and the expression that combines it with the extra predicate."""
    join = _JOINS.get(op.take(*_JOINS) or "", "")
    flush = "flushed" if op.type == "f32" and op.take("ftz") else ""
    sources = op.sources(op.type, op.type, *(["pred"] if join else []), through=flush)
    return f"{sources}int t = {op.choose(_TESTS)};", join


def _set_predicate(op: Operation) -> str:
    code, join = _compared(op)
    results = zip(op.operands[0].split("|"), ("t", "!t"), strict=False)
    return code + "".join(op.scope.write(p.strip(), "pred", test + join) for p, test in results)


def _set(op: Operation) -> str:
    code, join = _compared(op)
    return code + op.write(op.types[0], f"t{join} ? {1 if op.types[0] in FLOATS else -1} : 0")


def _select(op: Operation) -> str:
    return op.sources(op.type, op.type, "pred") + op.write(op.type, "c ? a : b")


def _select_by_sign(op: Operation) -> str:
    kind, flush = f"b{op.types[0][1:]}", "flushed" if op.take("ftz") else ""
    return op.sources(kind, kind, op.type, through=flush) + op.write(kind, "c >= 0 ? a : b")


TRANSLATORS: dict[str, Translator] = {
    "setp": _set_predicate,
    "set": _set,
    "selp": _select,
    "slct": _select_by_sign,
}
