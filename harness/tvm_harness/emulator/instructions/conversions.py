"""Moves and conversions between types."""

from tvm_harness.emulator.instructions.floats import ROUNDINGS
from tvm_harness.emulator.instructions.operation import Operation, Translator
from tvm_harness.emulator.operands import FLOATS, HALVES, computed_as
from tvm_harness.emulator.syntax import bits_of

_TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
# The bits of precision and the largest exponent.
_FORMATS = {"f32": "24, 127", "f64": "53, 1023", "f16": "11, 15", "bf16": "8, 127"}


def _move(op: Operation) -> str:
    return op.write(op.type, op.read(1, op.type))


def _convert_address(op: Operation) -> str:
    """Nothing to convert: in the emulator, an address identifies its own space."""
    op.take("to")
    op.space()
    return _move(op)


def _convert(op: Operation) -> str:
    to, source = op.types
    rounding = ROUNDINGS[op.take(*ROUNDINGS) or "rn"]
    if to.endswith("x2"):
        high, low = (f"(u32)to_{to[:-2]}({name}, {rounding})" for name in "ab")
        return op.sources(source, source) + op.write("b32", f"{high} << 16 | {low}")
    flush, saturates = "flushed" if op.take("ftz") else "", op.take("sat")
    code, value = op.sources(source, through=flush), "a"
    if whole := op.take(*_TO_WHOLE):
        value = f"__builtin_{_TO_WHOLE[whole]}(a)"
    if to not in FLOATS:
        is_clamped = source in FLOATS or saturates
        return code + op.write(to, _clamped(value, to, source) if is_clamped else value)
    if rounding != "NEAREST" or (to in HALVES and source not in FLOATS):
        value = f"emulator_narrow({value}, {_FORMATS[to]}, {rounding})"
    value = f"saturated({value})" if saturates else value
    return code + op.write(to, f"{flush if to == 'f32' else ''}({value})")


def _clamped(value: str, to: str, source: str) -> str:
    size, cast = bits_of(to), f"({computed_as(to)})"
    low, past = (-(2 ** (size - 1)), 2 ** (size - 1)) if to[0] == "s" else (0, 2**size)
    for_nan = 2 ** (size - 1) if source == "f64" or size == 64 else 0
    carrier = "f64" if source in FLOATS else "long double"
    choices = {"t != t": for_nan, f"t <= {low}.0": low, f"t >= {past}.0": past - 1}
    limits = "".join(f"{test} ? {cast}{limit}ull : " for test, limit in choices.items())
    return f"({{{carrier} t = {value}; {limits}{cast}t;}})"


TRANSLATORS: dict[str, Translator] = {"mov": _move, "cvta": _convert_address, "cvt": _convert}
