"""What a verdict rests on. Every command and report takes its wording and exit code from this."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec.structs import replace

from tvm_harness.core.record import Record


class Part(StrEnum):
    """The kinds of thing that can go unchecked."""

    RUN = "run"
    CASE = "case"
    LEVEL = "level"
    INPUT_SET = "input set"
    OUTPUT = "output"
    THREADS = "threads"
    TIMING = "timing"


class Unchecked(Record, frozen=True):
    kind: Part
    # The name of the case, the input set or the output.
    name: str
    # A sentence that says what was skipped, and why.
    reason: str
    # Whether a verdict of `ready`, `safe` or `pass` is impossible without it.
    is_needed: bool = False
    # The case that it belongs to, if any.
    case: str = ""

    def __str__(self) -> str:
        return f"{self.case}: {self.reason}" if self.case else self.reason


class Evidence(Record, frozen=True):
    # How many cases or graphs passed.
    passed: int = 0
    unchecked: tuple[Unchecked, ...] = ()

    @property
    def missing(self) -> list[Unchecked]:
        """What stands in the way of a good verdict."""
        return [each for each in self.unchecked if each.is_needed]

    def with_unchecked(self, more: Iterable[Unchecked]) -> "Evidence":
        return replace(self, unchecked=(*self.unchecked, *more))

    def needing_a_pass(self, reason: str) -> "Evidence":
        """Seeing no failure is not a pass. `reason` is given if nothing passed."""
        nothing = Unchecked(Part.RUN, "the run", reason, is_needed=True)
        return self if self.passed else self.with_unchecked([nothing])


def interruption(reason: str = "it was interrupted") -> Unchecked:
    return Unchecked(Part.RUN, "the run", reason, is_needed=True)
