"""A case's status for the gate. All verdicts, counts, colours, filters and histories use it."""

from enum import StrEnum

from tvm_harness.core.measurement import Verdict
from tvm_harness.core.result import CaseResult, Outcome, Status


class GateStatus(StrEnum):
    """In order of urgency. Every status before `KNOWN` fails the gate."""

    NEW = "new failure"
    DIFFERENT = "different failure"
    REGRESSED = "regressed"
    STALE = "unexpected pass"
    DEVICE_ERROR = "device error"
    BAD_INPUT = "bad input"
    UNAVAILABLE = "unavailable"
    UNJUDGED = "not judged"
    # These two describe a run, not a result.
    NOT_RUN = "not run"
    NOTHING_TESTED = "nothing tested"
    UNSETTLED = "unsettled timing"
    KNOWN = "known failure"
    ACCEPTED = "accepted"
    RECORDED = "recorded"
    COMPILED = "only compiled"
    SKIPPED = "skipped"
    PASSED = "passed"
    # For a past run whose results were deleted, and whose digest has only the outcomes.
    FAILED = "failed"

    @property
    def urgency(self) -> int:
        return _ORDER[self]

    @property
    def is_bad(self) -> bool:
        return self.urgency < GateStatus.KNOWN.urgency

    @property
    def is_counted_as_it_is(self) -> bool:
        """Whether its name has no plural form."""
        return not self.endswith(("failure", "pass", "error", "input", "timing"))


_ORDER = {gate_status: place for place, gate_status in enumerate(GateStatus)}
NOT_TVM_FAULTS = {
    Outcome.DEVICE_ERROR: GateStatus.DEVICE_ERROR,
    Outcome.BAD_INPUT: GateStatus.BAD_INPUT,
    Outcome.UNAVAILABLE: GateStatus.UNAVAILABLE,
}
_BY_STATUS = {
    Status.NEW: GateStatus.NEW,
    Status.ERROR: GateStatus.NEW,
    Status.DIFFERENT: GateStatus.DIFFERENT,
    Status.REGRESSED: GateStatus.REGRESSED,
    Status.UNEXPECTED_PASS: GateStatus.STALE,
    Status.KNOWN: GateStatus.KNOWN,
    Status.SKIPPED: GateStatus.SKIPPED,
    Status.OK: GateStatus.PASSED,
}


def gate_status_of(case: CaseResult) -> GateStatus:
    measured = case.measurement
    if case.outcome in NOT_TVM_FAULTS:
        return NOT_TVM_FAULTS[case.outcome]
    if case.status.fails:
        return GateStatus.UNJUDGED if case.is_unjudged else _BY_STATUS[case.status]
    if measured and measured.verdict.is_unsettled and not measured.is_advisory:
        return GateStatus.UNSETTLED
    if case.accepted:
        return GateStatus.ACCEPTED
    if measured and measured.verdict is Verdict.RECORDED:
        return GateStatus.RECORDED
    return GateStatus.COMPILED if case.outcome is Outcome.COMPILED else _BY_STATUS[case.status]
