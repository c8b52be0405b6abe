"""One instruction as it is being translated."""

import re
from collections.abc import Callable, Collection
from typing import TypeVar

from tvm_harness.emulator.operands import Scope, Unimplemented, computed_as
from tvm_harness.emulator.syntax import Instruction, bits_of

T = TypeVar("T")
_TYPE = re.compile(r"[bsu](8|16|32|64)|f32|f64|pred|b?f16(x2)?")
_SPACES = {"global": "GLOBAL", "shared": "SHARED", "shared::cta": "SHARED"}
_SPACES |= {"local": "LOCAL", "const": "CONSTANT", "param": "GENERIC"}


class Operation:
    """The translator must consume each modifier by name.

    Any other makes the instruction unsupported.
    """

    def __init__(self, instruction: Instruction, scope: Scope, site: int) -> None:
        self.name, *words = instruction.opcode.split(".")
        self.types = [word for word in words if _TYPE.fullmatch(word)]
        self.modifiers = [word for word in words if word not in self.types]
        self.operands, self.scope = instruction.operands, scope
        # Its index in its function.
        self.site = site
        self.waits = False

    @property
    def type(self) -> str:
        return self.types[-1]

    @property
    def bits(self) -> int:
        return bits_of(self.type)

    def take(self, *words: str) -> str | None:
        """Consume and return the first of its modifiers that is among these."""
        found = next((word for word in self.modifiers if word in words), None)
        if found is not None:
            self.modifiers.remove(found)
        return found

    def choose(self, table: dict[str, T]) -> T:
        if (word := self.take(*table)) is None:
            raise Unimplemented
        return table[word]

    def ignore(self, words: Collection[str]) -> None:
        self.modifiers = [word for word in self.modifiers if word not in words]

    def space(self) -> str:
        return _SPACES.get(self.take(*_SPACES) or "", "GENERIC")

    def read(self, place: int, kind: str) -> str:
        return self.scope.read(self.operands[place], kind)

    def write(self, kind: str, value: str, rounding: str = "NEAREST") -> str:
        return self.scope.write(self.operands[0], kind, value, rounding)

    def sources(self, *kinds: str, through: str = "", qualifier: str = "") -> str:
        """Declare the operands after the first as `a`, `b` and so on, and check their number."""
        if len(kinds) != len(self.operands) - 1:
            raise Unimplemented
        return "".join(
            f"{qualifier}{computed_as(kind)} {'abcd'[place]} = "
            f"{through if kind == 'f32' else ''}({self.read(place + 1, kind)});"
            for place, kind in enumerate(kinds)
        )

    def address(self, place: int) -> str:
        base, _, offset = self.operands[place].strip("[] ").partition("+")
        start = self.scope.parameter(base.strip()) or self.scope.read(base.strip(), "u64")
        return f"{start} + ({int(offset or '0', 0)}ll)"


Translator = Callable[[Operation], str]
