"""Fills in what a run lacks if an earlier release stored it."""

from msgspec.structs import replace

from tvm_harness.core.result import CaseResult
from tvm_harness.core.run import Run

# How the `news` of an accepted result started, before there was a field for it.
_ACCEPTED = tuple(
    f"accepted {word}" for word in ("new ", "different ", "unexpected ", "without a ")
)


def migrated(run: Run) -> Run:
    return replace(run, cases=tuple(map(_with_acceptance, run.cases)))


def _with_acceptance(result: CaseResult) -> CaseResult:
    if result.accepted is not None or result.news is None:
        return result
    return replace(result, accepted=result.news.startswith(_ACCEPTED))
