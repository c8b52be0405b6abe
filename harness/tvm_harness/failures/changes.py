"""Classifies how a case changed between two runs, for `diff`, `upgrade` and the reports."""

from collections.abc import Sequence
from enum import Enum, auto

from tvm_harness.core.record import Record
from tvm_harness.core.result import CaseResult, Failure, Outcome, WrongOutput
from tvm_harness.failures.gate_status import GateStatus, gate_status_of
from tvm_harness.failures.origin import Match, is_same_failure, origin_digest

_ERROR_GROWTH = 10
# Other inputs make a few more elements wrong by chance, so a small increase is not news.
_ELEMENT_GROWTH, _ELEMENT_SLACK = 2, 2
_FATAL = (Outcome.CRASH, Outcome.TIMEOUT)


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
    """What one run says about a case. A history keeps everything but the result."""

    outcome: Outcome
    gate_status: GateStatus
    # See `origin_digest`. It is also empty in the oldest histories.
    origin: str = ""
    # The input set that shows the failure, and the sets that were not run.
    input_set: str = ""
    left_out: tuple[str, ...] = ()
    is_in_build: bool = False
    result: CaseResult | None = None

    @staticmethod
    def of(result: CaseResult) -> "CaseState":
        sets = (result.failure.input_set if result.failure else "", result.input_sets_left_out)
        is_in_build = result.failure is not None and result.failure.is_in_build
        return CaseState(
            result.outcome,
            gate_status_of(result),
            origin_digest(result),
            *sets,
            is_in_build,
            result,
        )

    def misses(self, other: "CaseState") -> bool:
        """Whether it passed without the input set on which the other one failed."""
        return self.outcome is Outcome.PASS and other.input_set in self.left_out


def classify(before: CaseState, after: CaseState) -> Change:
    if not (_are_comparable(before, after) or _are_comparable(after, before)):
        return Change.NOT_COMPARED
    if before.misses(after) or after.misses(before):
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
    had = {(each.outcome, each.input_set) for each in before.failures}
    # A case whose build failed was never run, so only a crash is worse than that.
    has_run = not before.failure.is_in_build
    for failure in after.failures:
        if failure.outcome.is_wrong_answer or (failure.outcome, failure.input_set) in had:
            continue
        if failure.outcome in _FATAL or (has_run and _stops_earlier(failure, before)):
            return f"it now stops with {failure.outcome}{with_set(failure.input_set)}"
    if not after.outcome.is_wrong_answer:
        return None
    if not before.outcome.is_wrong_answer:
        return f"it is now silently wrong, instead of stopping with {before.outcome}"
    return worsening(before.failure.error, before.wrong_outputs, after.failures)


def with_set(input_set: str) -> str:
    return f", with {input_set}" if input_set else ""


def _stops_earlier(failure: Failure, before: CaseResult) -> bool:
    stopped_at = {each.input_set for each in before.failures if not each.outcome.is_wrong_answer}
    return not stopped_at.intersection(("", failure.input_set))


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
    # A case that was only compiled can be compared with a build failure.
    return other.is_in_build


def worsening(
    error: float | None, outputs: Sequence[WrongOutput], failures: Sequence[Failure]
) -> str | None:
    """How these failures are worse than one with this error and these outputs, if they are."""
    if failures and _has_grown(error, failures[0].error):
        return f"the error grew from {error:.2g} to {failures[0].error:.2g}"
    before = {output.name: output for output in outputs}
    for now in (output for each in failures for output in each.outputs) if before else ():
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
        if was.elements and (now.elements or 0) > _ELEMENT_GROWTH * was.elements + _ELEMENT_SLACK:
            return f"output {now.name} now has {now.elements} wrong elements, not {was.elements}"
    return None


def _has_grown(before: float | None, after: float | None) -> bool:
    return before is not None and bool(after and after >= _ERROR_GROWTH * before)
