"""A known failure, and the case that it applies to."""

from tvm_harness.core.record import Record, TomlRecord
from tvm_harness.core.result import CaseResult, Outcome, WrongOutput
from tvm_harness.wire.releases import Release

LATEST: Release = (10**6, 0)


class CaseKey(Record, frozen=True, order=True):
    suite: str
    model: str
    # A kind of target, such as `llvm`, or one target's label, such as `llvm-skylake`.
    target: str
    level: str
    sizes: str = ""
    prepare: str = ""

    @staticmethod
    def of(result: CaseResult, target: str) -> "CaseKey":
        suite, level = result.judged_as or result.suite, str(result.opt_level)
        return CaseKey(suite, result.model_key, target, level, result.sizes, result.prepare or "")

    @staticmethod
    def all_of(result: CaseResult) -> "list[CaseKey]":
        """The keys that its expectations can have: its kind of target, and its exact target."""
        return [CaseKey.of(result, t) for t in dict.fromkeys((result.target_kind, result.target))]


class FurtherFailure(TomlRecord, frozen=True, omit_defaults=True):
    """An error, a crash or a timeout that comes after a case's first failure."""

    outcome: Outcome
    signature: str
    input_set: str = ""


class Expectation(Record, frozen=True):
    key: CaseKey
    first: Release
    last: Release
    outcome: Outcome
    signature: str
    error: float | None = None
    # Empty for every device.
    device: str = ""
    note: str = ""
    comments: str = ""
    outputs: tuple[WrongOutput, ...] = ()
    # Whether it was seen on the emulated GPU. On a real GPU, a real result takes priority.
    emulated: bool = False
    # The input set on which it stops, if that is not the first. A mismatch has it in `outputs`.
    input_set: str = ""
    then: tuple[FurtherFailure, ...] = ()

    @property
    def releases(self) -> str:
        first, last = (".".join(map(str, release)) for release in (self.first, self.last))
        return first if first == last else f"{first}..{'' if self.last == LATEST else last}"
