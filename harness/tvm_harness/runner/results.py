"""Turns an observation into the result that is stored, with its status."""

from collections.abc import Sequence

from msgspec.structs import replace

from tvm_harness.core.measurement import Verdict
from tvm_harness.core.result import CaseResult, Outcome, Status
from tvm_harness.failures.expectations import status_of
from tvm_harness.runner.commands import repeat_command, shrink_command, with_threads
from tvm_harness.runner.planning import PlannedCase
from tvm_harness.steps.conditions import conditions_of
from tvm_harness.steps.observation import Observation
from tvm_harness.steps.session import Session

_ACCEPTED = {Outcome.PASS: Status.OK, Outcome.COMPILED: Status.SKIPPED}


def result_of(
    session: Session,
    planned: PlannedCase,
    seen: Observation,
    retries: Sequence[str],
    seconds: float,
) -> CaseResult:
    case, options, types = planned.case, session.config.options, seen.inferred_types
    as_run = replace(case, sizes=seen.model.sizes) if seen.model else case
    repeat = repeat_command(options, as_run, planned.test_file, planned.suite.is_timed)
    can_shrink = seen.outcome.is_defect and planned.suite.can_shrink(seen)
    shrink = shrink_command(options, seen.culprit or as_run)
    if seen.outcome is Outcome.NONDETERMINISTIC and case.device.is_local:
        repeat, shrink = (with_threads(command, seen.threads) for command in (repeat, shrink))
    result = CaseResult(
        id=case.id,
        suite=planned.suite.name,
        model=case.model.name,
        model_key=case.model.key,
        target=case.target.label,
        target_kind=session.target_of(case).kind,
        opt_level=case.level.short,
        device=case.device.name,
        emulated=session.devices.is_emulated(case.device, session.target_of(case)),
        arch=seen.arch,
        sizes=as_run.sizes.label,
        prepare=case.prepare,
        outcome=seen.outcome,
        status=Status.ERROR,
        failure=seen.failure and replace(seen.failure, traceback=""),
        further_failures=tuple(
            replace(each, pictures=(), traceback="") for each in seen.failures[1:]
        ),
        judged_as=seen.judged_as,
        retries=tuple(retries),
        error=seen.error,
        reference=seen.model.stand_in if seen.model else None,
        build=seen.build.info if seen.build else None,
        measurement=seen.measurement,
        tuned_kernels=seen.tuned_kernels,
        unscheduled_share=seen.unscheduled_share,
        operator=seen.operator,
        changed_by=seen.changed_by if types else (),
        tensors=types.total if types else None,
        tensors_matched=types.matched if types else None,
        sizes_tried=seen.sizes_tried,
        input_sets_left_out=seen.sets_left_out,
        unchecked=seen.unchecked,
        threads=seen.threads,
        warnings=seen.warnings,
        notes=seen.notes,
        tvm_version=session.tvm.version,
        conditions=conditions_of(session, case, seen),
        seconds=round(seconds, 3),
        test=planned.test,
        repeat=None if seen.outcome is Outcome.BAD_INPUT else repeat,
        shrink=shrink if can_shrink else None,
    )
    return with_status(session, result)


def with_status(session: Session, result: CaseResult) -> CaseResult:
    """Set the result's status, from its outcome, the expectations and the options."""
    options = session.config.options
    if not result.can_be_expected:
        is_error = result.outcome in (Outcome.DEVICE_ERROR, Outcome.BAD_INPUT)
        is_missed = result.outcome is Outcome.UNAVAILABLE and options.nightly
        return replace(result, status=Status.ERROR if is_error or is_missed else Status.SKIPPED)
    status, news = status_of(result, session.expectations.of_case(result))
    if accepted := options.update_expectations and status.fails:
        status, news = _ACCEPTED.get(result.outcome, Status.KNOWN), f"accepted {news}"
        if result.is_unjudged:
            status, news = Status.SKIPPED, "accepted without a judgement"
    if not status.fails and result.measurement and result.measurement.verdict is Verdict.REGRESSED:
        status = Status.REGRESSED
    return replace(result, status=status, news=news, accepted=accepted)
