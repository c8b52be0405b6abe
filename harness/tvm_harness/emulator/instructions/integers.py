"""Arithmetic and logic on integers."""

from functools import partial

from tvm_harness.emulator.instructions.operation import Operation, Translator
from tvm_harness.emulator.operands import Unimplemented

# N stands for the type's width. Division by zero is unspecified, and must not kill this process.
_PLAIN = {
    "neg": (1, "0 - (u64)a"),
    "abs": (1, "a < 0 ? 0 - (u64)a : a"),
    "not": (1, "~a"),
    "cnot": (1, "a == 0"),
    "brev": (1, "reversed(a, N)"),
    "min": (2, "a < b ? a : b"),
    "max": (2, "a > b ? a : b"),
    "div": (2, "b == 0 ? -1 : b < 0 && b == -1 ? 0 - (u64)a : (u64)(a / b)"),
    "rem": (2, "b == 0 ? -1 : b < 0 && b == -1 ? 0 : (u64)(a % b)"),
    "and": (2, "a & b"),
    "or": (2, "a | b"),
    "xor": (2, "a ^ b"),
    "sad": (3, "c + (a < b ? (u64)b - a : (u64)a - b)"),
    "prmt": (3, "permuted(a, b, c)"),
    "lop3": (4, "looked_up(a, b, c, d)"),
}
# These take their last operands as u32, whatever their type.
_WITH_COUNTS = {
    "shl": (1, 1, "b < N ? (u64)a << b : 0"),
    "shr": (1, 1, "b < N ? a >> b : a < 0 ? -1 : 0"),
    "bfe": (1, 2, "extracted(a, b & 255, c & 255, N, (__typeof__(a))-1 < 0)"),
    "bfi": (2, 2, "inserted(a, b, c & 255, d & 255, N)"),
}
_COUNTING = {"popc": "__builtin_popcountll(a)", "clz": "a ? __builtin_clzll(a) - 64 + N : N"}


def _computed(op: Operation, text: str, kinds: list[str], result: str | None = None) -> str:
    return op.sources(*kinds) + op.write(result or op.type, text.replace("N", str(op.bits)))


def _plain(count: int, text: str, op: Operation) -> str:
    return _computed(op, text, [op.type] * count)


def _with_counts(count: int, counts: int, text: str, op: Operation) -> str:
    return _computed(op, text, [op.type] * count + ["u32"] * counts)


def _counting(text: str, op: Operation) -> str:
    return _computed(op, text, [op.type], "u32")


def _sum(op: Operation) -> str:
    sign = "-" if op.name.startswith("sub") else "+"
    if op.take("sat"):
        clamped = "t > 0x7FFFFFFF ? 0x7FFFFFFF : t < -0x80000000ll ? -0x80000000ll : t"
        return f"{op.sources('s32', 's32')}s64 t = (s64)a {sign} b;{op.write('s32', clamped)}"
    return op.sources(op.type, op.type) + _with_carry(op, "a", sign, "b")


def _product(op: Operation) -> str:
    part, adds, signed = op.take("lo", "hi", "wide"), op.name != "mul", op.type[0] == "s"
    wide = "__int128" if op.bits == 64 else "long long"
    product = f"({'' if signed else 'unsigned '}{wide})a * b"
    if part == "wide":
        result = f"{op.type[0]}{2 * op.bits}"
        sources = op.sources(op.type, op.type, *([result] if adds else []))
        return sources + op.write(result, product + (" + c" if adds else ""))
    if part is None:
        raise Unimplemented
    half = f"({product} >> {op.bits})" if part == "hi" else "((u64)a * b)"
    if not adds:
        return op.sources(op.type, op.type) + op.write(op.type, half)
    return op.sources(op.type, op.type, op.type) + _with_carry(op, half, "+", "c")


def _with_carry(op: Operation, left: str, sign: str, right: str) -> str:
    """A borrow is stored in the same flag as a carry."""
    sets, takes, unsigned = op.take("cc"), op.name.endswith("c"), f"(u{op.bits})"
    if not (sets or takes):
        return op.write(op.type, f"{unsigned}{left} {sign} {unsigned}{right}")
    total = f"(unsigned __int128){unsigned}{left} {sign} {unsigned}{right}"
    text = f"unsigned __int128 t = {total}" + (f" {sign} carry" if takes else "") + ";"
    return text + (f"carry = t >> {op.bits} & 1;" if sets else "") + op.write(op.type, "t")


def _highest_bit(op: Operation) -> str:
    place = "63 - __builtin_clzll(t)"
    place = f"N - 1 - ({place})" if op.take("shiftamt") else place
    text = f"({{u64 t = a < 0 ? ~a : a; t ? {place} : -1;}})"
    return _computed(op, text, [op.type], "u32")


def _funnel_shift(op: Operation) -> str:
    count = op.choose({"wrap": "(c & 31)", "clamp": "(c < 32 ? c : 32)"})
    shift = op.choose({"l": f"<< {count} >> 32", "r": f">> {count}"})
    return _computed(op, f"((u64)b << 32 | a) {shift}", ["b32"] * 3)


def _dot_product(op: Operation) -> str:
    count, (left, right) = int(op.name[2]), (kind[0] for kind in op.types)
    first, size = op.choose({"lo": 0, "hi": 2}) if count == 2 else 0, 32 // count
    terms = [
        f"(u32)({left}{size})(a >> {size * i}) * (u32)({right}8)(b >> {8 * (first + i)})"
        for i in range(count)
    ]
    return _computed(op, " + ".join(["c", *terms]), ["b32"] * 3, "b32")


TRANSLATORS: dict[str, Translator] = {
    **{name: partial(_plain, *form) for name, form in _PLAIN.items()},
    **{name: partial(_with_counts, *form) for name, form in _WITH_COUNTS.items()},
    **{name: partial(_counting, text) for name, text in _COUNTING.items()},
    **dict.fromkeys(("add", "addc", "sub", "subc"), _sum),
    **dict.fromkeys(("mul", "mad", "madc"), _product),
    **dict.fromkeys(("dp2a", "dp4a"), _dot_product),
    "bfind": _highest_bit,
    "shf": _funnel_shift,
}
