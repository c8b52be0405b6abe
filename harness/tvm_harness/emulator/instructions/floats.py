"""Arithmetic on floats, with its roundings, flushes and approximations."""

from functools import partial

from tvm_harness.emulator.instructions.operation import Operation, Translator
from tvm_harness.emulator.operands import HALVES, Unimplemented

ROUNDINGS = {"rn": "NEAREST", "rz": "TO_ZERO", "rm": "DOWN", "rp": "UP"}
# A # stands for the suffix of the C function for float.
_EXACT = {
    "neg": (1, "-a"),
    "abs": (1, "__builtin_fabs#(a)"),
    "sqrt": (1, "__builtin_sqrt#(a)"),
    "rcp": (1, "1 / a"),
    "add": (2, "a + b"),
    "sub": (2, "a - b"),
    "mul": (2, "a * b"),
    "div": (2, "a / b"),
    "min": (2, "least(a, b)"),
    "max": (2, "greatest(a, b)"),
    "copysign": (2, "__builtin_copysign#(b, a)"),
    "fma": (3, "__builtin_fma#(a, b, c)"),
    "mad": (3, "__builtin_fma#(a, b, c)"),
}
# The exact result, then the relative and the absolute error that the PTX manual allows.
_APPROXIMATE = {
    "rcp": "1.0 / a, 0x1p-24, 0",
    "sqrt": "__builtin_sqrt(a), 0x1p-23, 0",
    "rsqrt": "1 / __builtin_sqrt(a), 0x1p-23, 0",
    "sin": "__builtin_sin(a), 0, 0x1.6p-21",
    "cos": "__builtin_cos(a), 0, 0x1.6p-21",
    "ex2": "__builtin_exp2(a), 0x1p-23, 0",
    "lg2": "__builtin_log2(a), a > 0.5 && a < 2 ? 0 : 0x1p-22, a > 0.5 && a < 2 ? 0x1p-22 : 0",
    "tanh": "__builtin_tanh(a), 0x1p-11, 0",
}


def _arithmetic(count: int, text: str, op: Operation) -> str:
    if op.take("approx"):
        text = _approximation(op)
    elif op.name == "div" and op.take("full"):
        text = "emulator_approximate((f64)a / b, 0x1p-23, 0)"
    elif not text:
        raise Unimplemented
    if op.name in ("min", "max") and op.take("NaN"):
        text = f"a != a || b != b ? a + b : {text}"
    rounding = ROUNDINGS[op.take(*ROUNDINGS) or "rn"]
    # A half keeps its subnormals without .ftz, and no compiler emits .ftz for halves.
    flush = "flushed" if op.type not in HALVES and op.take("ftz") else ""
    is_directed = rounding != "NEAREST"
    sources = op.sources(
        *[op.type] * count, through=flush, qualifier="volatile " if is_directed else ""
    )
    text = text.replace("#", "f" if op.type == "f32" else "")
    if is_directed:
        kind = "f32" if op.type == "f32" else "f64"
        sources += f"emulator_round({rounding}); volatile {kind} t = {text};"
        sources, text = sources + "emulator_round(NEAREST);", "t"
    if op.take("sat"):
        text = f"saturated({text})"
    return sources + op.write(op.type, f"{flush if op.type == 'f32' else ''}({text})", rounding)


def _approximation(op: Operation) -> str:
    if op.name == "div":
        # This follows the PTX manual, so a divisor above 2^126 gives zero.
        reciprocal = "(f32)emulator_approximate(1.0 / b, 0x1p-24, 0)"
        return f"a * (__builtin_fabsf(b) > 0x1p126f ? 1 / b * 0 : {reciprocal})"
    if op.name not in _APPROXIMATE:
        raise Unimplemented
    return f"emulator_approximate({_APPROXIMATE[op.name]})"


def _test(op: Operation) -> str:
    tests = {
        "finite": "__builtin_isfinite(a)",
        "infinite": "__builtin_isinf(a)",
        "number": "a == a",
        "notanumber": "a != a",
        "normal": "__builtin_isnormal(a) || a == 0",
        "subnormal": "__builtin_isfinite(a) && !__builtin_isnormal(a) && a != 0",
    }
    return op.sources(op.type) + op.write("pred", f"!!({op.choose(tests)})")


TRANSLATORS: dict[str, Translator] = {
    **{name: partial(_arithmetic, 1, "") for name in _APPROXIMATE},
    **{name: partial(_arithmetic, *form) for name, form in _EXACT.items()},
    "testp": _test,
}
