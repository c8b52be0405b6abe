"""Runs variations of a case, and compares them with the failure that is being triaged."""

from tvm_harness.core.case import Case
from tvm_harness.core.errors import InfrastructureError, UsageError
from tvm_harness.core.record import Record
from tvm_harness.core.result import Failure, Outcome
from tvm_harness.failures.origin import Match, is_same_failure
from tvm_harness.steps.build import STAGES_BEFORE_CODE, build_spec_of, build_up_to, importing_worker
from tvm_harness.steps.failures import Stop, step
from tvm_harness.steps.observation import Observation
from tvm_harness.steps.observe import observe
from tvm_harness.steps.prepare import PreparedModel, prepare
from tvm_harness.steps.session import Session
from tvm_harness.workers.log import Log


class Variation(Record, frozen=True):
    case: Case
    seen: Observation

    @property
    def model(self) -> PreparedModel:
        """Available only if the variation passed or showed a defect."""
        assert self.seen.model is not None
        return self.seen.model

    @property
    def passed(self) -> bool:
        return self.seen.outcome in (Outcome.PASS, Outcome.COMPILED)

    @property
    def wrong_outputs(self) -> dict[str, float]:
        mismatch = self.seen.first_mismatch
        return mismatch.judgement.wrong if mismatch else {}

    def fails_like(self, other: "Variation") -> bool:
        return is_same_failure(self.seen.failure, other.seen.failure, Match.SUBGRAPH)

    def behaves_like(self, other: "Variation") -> bool:
        """A model that is only slow passes, and so must its subgraphs."""
        return self.passed if other.passed else self.fails_like(other)


class Workaround(Record, frozen=True):
    """The result of looking for a form of a failing level that passes."""

    # Which defect it met, and what was done about it.
    text: str
    passing: Variation | None


def vary(session: Session, case: Case, stop_after: Failure | None = None) -> Variation:
    """With `stop_after`, a case that gets past that failure's stage counts as passing.

    An infrastructure error is raised, so that triage does not mistake it for a fix.
    """
    with session.log_for(case) as log:
        if stop_after and _gets_past(session, case, stop_after.stage, log) is True:
            return Variation(case, Observation())
        only_build = stop_after is not None and stop_after.is_in_build
        seen = observe(session, case, log, only_build).with_device_reports(log.from_the_device)
    if seen.failure is not None and seen.outcome in (Outcome.DEVICE_ERROR, Outcome.UNAVAILABLE):
        raise InfrastructureError(seen.failure.message)
    return Variation(case, seen)


@step
def _gets_past(session: Session, case: Case, stage: str, log: Log) -> bool:
    """Whether the case completes this stage. It skips code generation, which is most of a build."""
    if stage not in STAGES_BEFORE_CODE:
        return False
    # A GPU's schedules depend on its architecture, which only a full build queries.
    if stage == "lowering" and session.backend_of(case).has_own_pipeline:
        return False
    if isinstance(model := prepare(session, case, log), Stop):
        return False
    with importing_worker(session, model, log) as worker:
        result = build_up_to(stage, build_spec_of(session, case, model), worker)
    return not isinstance(result, Stop)


def raise_unless_judged(failure: Failure | None) -> None:
    """Raise an error if the failure is due to a bad input file or to the machine."""
    if failure is not None and failure.outcome is Outcome.BAD_INPUT:
        raise UsageError(failure.message)
    if failure is not None and failure.outcome in (Outcome.DEVICE_ERROR, Outcome.UNAVAILABLE):
        raise InfrastructureError(failure.message + (f"; {failure.hint}" if failure.hint else ""))
