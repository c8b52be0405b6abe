"""How a case stands with the gate. Every verdict, count, colour, filter and history asks here."""

from enum import StrEnum

from tvm_harness.core.measurement import Verdict
from tvm_harness.core.result import CaseResult, Outcome, Status


class Standing(StrEnum):
    """The most urgent first. All that come before `KNOWN` keep the gate from passing."""

    NEW = "new failure"
    DIFFERENT = "different failure"
    REGRESSED = "regressed"
    STALE = "unexpected pass"
    DEVICE_ERROR = "device error"
    BAD_INPUT = "bad input"
    UNAVAILABLE = "unavailable"
    UNJUDGED = "not judged"
    UNSETTLED = "unsettled timing"
    KNOWN = "known failure"
    ACCEPTED = "accepted"
    RECORDED = "recorded"
    COMPILED = "only compiled"
    SKIPPED = "skipped"
    PASSED = "passed"
    # Of a past run whose results are gone, and whose digest has only the outcomes.
    FAILED = "failed"

    @property
    def urgency(self) -> int:
        return _ORDER[self]

    @property
    def is_bad(self) -> bool:
        return self.urgency < Standing.KNOWN.urgency

    @property
    def is_counted_as_it_is(self) -> bool:
        """Whether its name takes no plural."""
        return not self.endswith(("failure", "pass", "error", "input", "timing"))


_ORDER = {standing: place for place, standing in enumerate(Standing)}
NOT_TVMS = {
    Outcome.DEVICE_ERROR: Standing.DEVICE_ERROR,
    Outcome.BAD_INPUT: Standing.BAD_INPUT,
    Outcome.UNAVAILABLE: Standing.UNAVAILABLE,
}
_BY_STATUS = {
    Status.NEW: Standing.NEW,
    Status.ERROR: Standing.NEW,
    Status.DIFFERENT: Standing.DIFFERENT,
    Status.REGRESSED: Standing.REGRESSED,
    Status.UNEXPECTED_PASS: Standing.STALE,
    Status.KNOWN: Standing.KNOWN,
    Status.SKIPPED: Standing.SKIPPED,
    Status.OK: Standing.PASSED,
}


def standing_of(case: CaseResult) -> Standing:
    measured = case.measurement
    if case.outcome in NOT_TVMS:
        return NOT_TVMS[case.outcome]
    if case.status.fails:
        return Standing.UNJUDGED if case.is_unjudged else _BY_STATUS[case.status]
    if measured and measured.verdict.is_unsettled and not measured.is_advisory:
        return Standing.UNSETTLED
    if case.was_accepted:
        return Standing.ACCEPTED
    if measured and measured.verdict is Verdict.RECORDED:
        return Standing.RECORDED
    return Standing.COMPILED if case.outcome is Outcome.COMPILED else _BY_STATUS[case.status]
