"""Generates the C code that reads and writes PTX operands."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from tvm_harness.emulator.syntax import bits_of, items_of

HALVES = ("f16", "bf16")
FLOATS = (*HALVES, "f32", "f64")
_SPECIAL = {
    "%laneid": "thread->laneid",
    "%warpid": "thread->warpid",
    "WARP_SZ": "32",
    **{
        f"%{name}.{axis}": f"thread->{name}[{index}]"
        for name in ("tid", "ntid", "ctaid", "nctaid")
        for index, axis in enumerate("xyz")
    },
}


class Unimplemented(Exception):
    """The emulator does not support this instruction, or these modifiers or operands."""


def held_as(kind: str) -> str:
    """The C type of a register or of a place in memory."""
    return kind if kind in ("f32", "f64") else f"u{bits_of(kind)}"


def computed_as(kind: str) -> str:
    """Halves are computed in double, which holds their sums and products exactly."""
    return "f64" if kind in HALVES else kind if kind[0] == "s" else held_as(kind)


def c_name(name: str) -> str:
    """The prefix avoids clashes with C keywords and with the translator's own names."""
    return "ptx_" + name.replace("%", "R").replace("$", "S")


@dataclass
class Scope:
    outer: Scope | None = None
    # The type of each register, or of each family such as `%r<9>` under its stem.
    registers: dict[str, str] = field(default_factory=dict)
    # The C expression for each variable's address, and for each parameter's pointer.
    variables: dict[str, str] = field(default_factory=dict)
    parameters: dict[str, str] = field(default_factory=dict)
    # The names that the instructions have used.
    used: set[str] = field(default_factory=set)

    def parameter(self, name: str) -> str | None:
        return self.parameters.get(name) or (self.outer.parameter(name) if self.outer else None)

    def declarations(self) -> str:
        kinds = ((self._own_register(name), name) for name in sorted(self.used))
        return "".join(f"{held_as(kind)} {c_name(name)} = 0;" for kind, name in kinds if kind)

    def read(self, operand: str, kind: str) -> str:
        if kind in HALVES:
            return f"(f64)from_{kind}({self.read(operand, 'b16')})"
        if operand.startswith("!"):
            return f"!{self.read(operand[1:], kind)}"
        text, held = self._stored(operand, kind)
        if (held in FLOATS) != (kind in FLOATS):
            to = kind if kind in FLOATS else f"u{bits_of(held)}"
            text = f"BITS({to}, {f'u{bits_of(kind)}' if kind in FLOATS else held}, {text})"
        return f"({text} != 0)" if kind == "pred" else f"({computed_as(kind)}){text}"

    def write(self, operand: str, kind: str, value: str, rounding: str = "NEAREST") -> str:
        if operand == "_":
            return ""
        if kind in HALVES:
            return self.write(operand, "b16", f"to_{kind}({value}, {rounding})")
        if operand.startswith("{"):
            size = bits_of(kind) // len(parts := items_of(operand))
            whole = f"BITS(u{bits_of(kind)}, {kind}, {value})" if kind in FLOATS else value
            writes = (self.write(p, f"b{size}", f"all >> {i * size}") for i, p in enumerate(parts))
            return f"{{u64 all = {whole}; {''.join(writes)}}}"
        if (declared := self._register(operand)) is None:
            raise Unimplemented
        held, value = held_as(declared), f"({computed_as(kind)})({value})"
        if kind == "pred":
            value += " & 1"
        elif held in FLOATS and kind not in FLOATS:
            value = f"BITS({held}, u{bits_of(held)}, {value})"
        elif kind in FLOATS and held not in FLOATS:
            value = f"BITS(u{bits_of(kind)}, {kind}, {value})"
        return f"{c_name(operand)} = {value};"

    def _stored(self, operand: str, kind: str) -> tuple[str, str]:
        """An expression, and its C type."""
        if operand.startswith("{"):
            size = bits_of(kind) // len(parts := items_of(operand))
            shifted = (
                f"(u64){self.read(p, f'b{size}')} << {i * size}" for i, p in enumerate(parts)
            )
            return f"({' | '.join(shifted)})", "u64"
        if declared := self._register(operand):
            return c_name(operand), held_as(declared)
        if re.fullmatch(r"0[fF][0-9A-Fa-f]{8}|0[dD][0-9A-Fa-f]{16}", operand):
            size = 4 * len(operand[2:])
            return f"BITS(f{size}, u{size}, 0x{operand[2:]}ull)", f"f{size}"
        if re.fullmatch(r"-?(\d+|0[xX][0-9A-Fa-f]+)U?", operand):
            number = f"(s64){operand.removesuffix('U')}ull"
            return f"({number})", kind if kind in FLOATS else "u64"
        if re.fullmatch(r"-?\d+\.\d*([eE][-+]?\d+)?", operand) and kind in FLOATS:
            return f"({operand})", kind
        return _SPECIAL.get(operand) or self._variable(operand), "u32"

    def _own_register(self, name: str) -> str | None:
        return self.registers.get(name) or self.registers.get(name.rstrip("0123456789") + "<")

    def _register(self, name: str) -> str | None:
        if kind := self._own_register(name):
            self.used.add(name)
            return kind
        return self.outer._register(name) if self.outer else None

    def _variable(self, name: str) -> str:
        if name in self.variables:
            self.used.add(name)
            return self.variables[name]
        if self.outer is None:
            raise Unimplemented
        return self.outer._variable(name)
