"""Classifies how a case changed between two runs, for `diff`, `upgrade` and the reports."""

from collections.abc import Sequence
from enum import Enum, auto

from tvm_harness.core.record import Record
from tvm_harness.core.result import CaseResult, Outcome, WrongOutput
from tvm_harness.failures.gate_status import GateStatus, gate_status_of
from tvm_harness.failures.origin import Match, is_same_failure, origin_digest

_ERROR_GROWTH = 10


class Change(Enum):
    SAME = auto()
    BROKE = auto()
    FIXED = auto()
    # It failed both times. Now it is silently wrong, or more wrong.
    WORSE = auto()
    # It failed both times, in different ways.
    DIFFERENT = auto()
    # One of the two runs says nothing about it.
    NOT_COMPARED = auto()


class CaseState(Record, frozen=True):
    """What one run says about a case. A history keeps only the first three fields."""

    outcome: Outcome
    gate_status: GateStatus
    # See `origin_digest`. It is also empty in the oldest histories.
    origin: str = ""
    result: CaseResult | None = None

    @staticmethod
    def of(result: CaseResult) -> "CaseState":
        return CaseState(result.outcome, gate_status_of(result), origin_digest(result), result)


def classify(before: CaseState, after: CaseState) -> Change:
    if not (_are_comparable(before, after) or _are_comparable(after, before)):
        return Change.NOT_COMPARED
    if before.outcome.is_defect and after.outcome.is_defect:
        return _classify_failures(before, after)
    if after.outcome.is_defect:
        return Change.BROKE
    # Timings are judged against their baselines, because raw times from two runs are too noisy.
    was_slow = before.gate_status is GateStatus.REGRESSED
    if after.gate_status is GateStatus.REGRESSED:
        return Change.SAME if was_slow else Change.BROKE
    if was_slow:
        # Recording a new baseline, or an inconclusive timing, does not fix a slowdown.
        is_measured = after.gate_status is GateStatus.PASSED
        return Change.FIXED if is_measured else Change.NOT_COMPARED
    return Change.FIXED if before.outcome.is_defect else Change.SAME


def how_much_worse(before: CaseResult, after: CaseResult) -> str | None:
    """Why the later of two failures is the worse one, if it is."""
    assert before.failure is not None
    if not after.outcome.is_wrong_answer:
        return None
    if not before.outcome.is_wrong_answer:
        return f"it is now silently wrong, instead of stopping with {before.outcome}"
    return worsening(before.failure.error, before.wrong_outputs, after)


def _classify_failures(before: CaseState, after: CaseState) -> Change:
    if before.result is not None and after.result is not None:
        is_worse = how_much_worse(before.result, after.result) is not None
        is_same = is_same_failure(before.result.failure, after.result.failure, Match.SAME_MODEL)
    else:
        # A history has no error sizes, but it shows when a case outgrew its expectation.
        is_worse = (
            after.gate_status is GateStatus.DIFFERENT
            and before.gate_status is not GateStatus.DIFFERENT
        )
        is_same = before.outcome is after.outcome and before.origin in ("", after.origin)
    if is_worse:
        return Change.WORSE
    return Change.SAME if is_same else Change.DIFFERENT


def _are_comparable(one: CaseState, other: CaseState) -> bool:
    if one.outcome is not Outcome.COMPILED:
        return one.outcome.is_tested and other.outcome.is_tested
    # A case that was only compiled can be compared with a build failure. A history compares
    # compile-only runs only with each other, so all of its failures are build failures.
    failure = other.result.failure if other.result else None
    return failure.is_in_build if failure else other.outcome.is_defect


def worsening(
    error: float | None, outputs: Sequence[WrongOutput], result: CaseResult
) -> str | None:
    """How a result is worse than an earlier failure with this error and these outputs, if it is."""
    if result.failure is not None and _has_grown(error, result.failure.error):
        return f"the error grew from {error:.2g} to {result.failure.error:.2g}"
    before = {output.name: output for output in outputs}
    for now in result.wrong_outputs if before else ():
        if (was := before.get(now.name)) is None:
            return f"output {now.name} is wrong too"
        if was.finite and not now.finite:
            return f"output {now.name} now has NaN or infinity"
        for aspect, old, new in (("shape", was.shape, now.shape), ("dtype", was.dtype, now.dtype)):
            if new and new != old and (old or was.error is not None):
                return f"output {now.name} now has the {aspect} {new}" + (
                    f", not {old}" if old else ""
                )
        if now.error is not None and (was.shape or was.dtype):
            return f"output {now.name} now has wrong values"
        if _has_grown(was.error, now.error):
            return f"the error of output {now.name} grew from {was.error:.2g} to {now.error:.2g}"
    return None


def _has_grown(before: float | None, after: float | None) -> bool:
    return before is not None and bool(after and after >= _ERROR_GROWTH * before)
