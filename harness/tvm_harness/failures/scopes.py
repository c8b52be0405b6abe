"""Decides to which releases, targets and devices a known failure applies."""

from collections.abc import Iterable

from msgspec.structs import replace

from tvm_harness.core.expectation import Expectation, Setup, includes_arch
from tvm_harness.core.result import Outcome
from tvm_harness.wire.releases import Release

_BEFORE_LOWERING = ("import |", "passes |")


def applicable(setup: Setup, known: Iterable[Expectation]) -> Expectation | None:
    """The most specific wins: by device, architecture, whether the GPU is emulated, and target."""
    found = [
        e
        for e in known
        if e.first <= setup.release <= e.last
        if e.key.target in (setup.target_kind, setup.target) and e.device in ("", setup.device)
        if includes_arch(e.arch, setup.arch)
        # For a real GPU, only the emulator's failures count as expectations.
        if setup.is_emulated_gpu or not e.emulated or e.outcome.is_defect
    ]

    def closeness(e: Expectation) -> tuple[str, bool, bool, bool]:
        is_alike = e.emulated == setup.is_emulated_gpu
        return e.device, bool(e.arch), is_alike, e.key.target == setup.target

    return max(found, key=closeness, default=None)


def on_every_target(setup: Setup, known: Iterable[Expectation]) -> list[Expectation]:
    """Those failures of one case that no target affects, for a target that has no entry of its own.

    Such a failure comes before the target's lowering, or is the same on two kinds of target.
    """
    defects = [e for e in known if e.outcome.is_defect and not e.arch]
    found = [e for e in defects if e.first <= setup.release <= e.last]

    def kinds_with(one: Expectation) -> set[str]:
        """The other target may have been tried on only one of this entry's releases."""
        others = (e for e in defects if e.first <= one.last and one.first <= e.last)
        alike = (e for e in others if (e.outcome, e.signature) == (one.outcome, one.signature))
        return {e.key.target.partition("-")[0] for e in alike if not e.device}

    def is_early(e: Expectation) -> bool:
        return e.outcome is Outcome.IMPORT_ERROR or e.signature.startswith(_BEFORE_LOWERING)

    return [e for e in found if is_early(e) or len(kinds_with(e)) > 1]


def is_own(expectation: Expectation, setup: Setup) -> bool:
    """Whether it was recorded for exactly this target and device, so that they may change it."""
    is_here = expectation.device in (setup.named_device, setup.device)
    is_alike = expectation.emulated == setup.is_emulated_gpu
    return expectation.key.target == setup.target and is_here and is_alike


def outside(expectation: Expectation, release: Release) -> list[Expectation]:
    before = replace(expectation, last=(release[0], release[1] - 1))
    after = replace(expectation, first=(release[0], release[1] + 1))
    return [part for part in (before, after) if part.first <= part.last and part.last[1] >= 0]


def joined(new: Expectation, others: list[Expectation]) -> list[Expectation]:
    """Merge `new` with an identical expectation for an adjacent release."""
    rest = []
    for other in others:
        same = replace(other, first=new.first, last=new.last) == new
        ends = ((other.last, new.first), (new.last, other.first))
        if same and any((major, minor + 1) == start for (major, minor), start in ends):
            new = replace(new, first=min(new.first, other.first), last=max(new.last, other.last))
        else:
            rest.append(other)
    return [*rest, new]
