"""A known failure, and the case that it applies to."""

import re
from typing import Annotated

from msgspec import Meta

from tvm_harness.core.device import EMULATED_GPUS
from tvm_harness.core.record import Record, TomlRecord
from tvm_harness.core.result import CaseResult, Outcome, WrongOutput
from tvm_harness.wire.releases import Release, release_of

LATEST: Release = (10**6, 0)
# One release, or a range such as `0.26..0.27` or `0.26..`.
Releases = Annotated[str, Meta(pattern=r"^\d+\.\d+(\.\.(\d+\.\d+)?)?$")]


# One CUDA architecture, or a range such as `sm_75..sm_87` or `sm_89..`.
Architectures = Annotated[str, Meta(pattern=r"^(sm_\d+(\.\.(sm_\d+)?)?)?$")]


def includes_arch(architectures: str, arch: str) -> bool:
    """An empty range includes every target."""
    if not (architectures and arch):
        return not architectures
    number, first, *last = map(int, re.findall(r"\d+", f"{arch} {architectures}"))
    return number >= first and (architectures.endswith("..") or number <= max([first, *last]))


def ends_of(releases: str) -> tuple[Release, Release]:
    start, is_range, end = releases.partition("..")
    last = (release_of(end) if end else LATEST) if is_range else release_of(start)
    return release_of(start), last


class Setup(Record, frozen=True):
    """What decides which known failures apply."""

    release: Release
    target_kind: str
    target: str
    device: str
    is_emulated_gpu: bool
    arch: str = ""

    @staticmethod
    def of(result: CaseResult) -> "Setup":
        where = (result.target_kind, result.target, result.device, result.is_of_emulated_gpu)
        return Setup(release_of(result.tvm_version), *where, result.arch)

    @property
    def named_device(self) -> str:
        """Empty for this machine, whose failures are expected on every device."""
        return "" if self.device in ("local", *EMULATED_GPUS) else self.device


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
    # The CUDA architectures that it is limited to, if any.
    arch: str = ""

    @property
    def releases(self) -> str:
        first, last = (".".join(map(str, release)) for release in (self.first, self.last))
        return first if first == last else f"{first}..{'' if self.last == LATEST else last}"
