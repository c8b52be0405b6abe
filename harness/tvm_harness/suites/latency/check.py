"""Checks that each correct case is as fast on its device as its baseline."""

from msgspec.structs import replace

from tvm_harness.core.case import Case
from tvm_harness.core.evidence import Part, Unchecked
from tvm_harness.core.measurement import Baseline
from tvm_harness.core.result import DEFAULT_SUITE, Failure, Outcome
from tvm_harness.devices.emulated import NO_TIMINGS
from tvm_harness.failures.gate_status import NOT_TVM_FAULTS
from tvm_harness.matrix.levels import FAST
from tvm_harness.matrix.matrix import Matrix, Selection
from tvm_harness.steps.failures import Stop, step
from tvm_harness.steps.observation import Observation
from tvm_harness.steps.observe import observe
from tvm_harness.steps.session import Session
from tvm_harness.store.baselines import Baselines
from tvm_harness.suites.latency.baseline_comparison import compare_with_baseline
from tvm_harness.suites.suite import Suite
from tvm_harness.timing.conditions import baseline_key
from tvm_harness.workers.log import Log


def _select(session: Session, matrix: Matrix, usual: Selection) -> Selection:
    """Add `fast` to the default levels, since it is the build that a user would ship."""
    if matrix.has_stated_levels or session.config.project.settings.opt_levels is not None:
        return usual
    return replace(usual, implicit_levels=matrix.find_levels([FAST]))


def _check(session: Session, case: Case, log: Log) -> Observation:
    if case.device.is_emulated_gpu:
        return Observation().failed(Failure(Outcome.UNSUPPORTED, "run", NO_TIMINGS))
    # Read it even under --update-baseline, so that an unreadable file is not overwritten.
    baseline = _read_baseline(session, case)
    if isinstance(baseline, Stop):
        return Observation().stopped(baseline)
    seen = replace(observe(session, case, log), judged_as=DEFAULT_SUITE)
    # A level that the project has not asked for can fail the run only once it has a baseline.
    is_advisory = case.is_implicit and baseline is None
    if is_advisory and seen.failure and seen.outcome not in (*NOT_TVM_FAULTS, Outcome.COMPILED):
        why = f"{seen.outcome}: {seen.failure.first_line}"
        text = f"level {case.level.name} has no baseline, and cannot get one: {why}"
        return Observation().failed(Failure(Outcome.UNSUPPORTED, "run", text))
    if seen.failures or not session.config.options.no_timing:
        return seen
    untimed = Unchecked(Part.TIMING, case.id, "not timed, because of --benchmark-disable")
    return replace(seen, skipped=(*seen.skipped, untimed))


def _time(session: Session, case: Case, seen: Observation, log: Log) -> Observation:
    assert seen.model is not None
    assert seen.build is not None
    baseline = _read_baseline(session, case)
    if isinstance(baseline, Stop):
        return Observation().stopped(baseline)
    is_advisory = case.is_implicit and baseline is None
    if baseline is None:
        store = Baselines(session.config.results)
        baseline = store.under_bare_name(case.device.name, case.id, baseline_key(seen.model))
    timed = compare_with_baseline(session, case, seen.model, seen.build, baseline, log)
    if isinstance(timed, Stop):
        # This failure happened during timing, so the accuracy suite's expectations do not apply.
        return replace(seen, judged_as=None).stopped(timed)
    measured = replace(timed.measurement, is_advisory=is_advisory)
    return replace(seen, measurement=measured).with_remarks(timed.notes, timed.warnings)


@step
def _read_baseline(session: Session, case: Case) -> Baseline | None:
    return Baselines(session.config.results).read(case.device.name, case.id, case.model.key)


LATENCY = Suite("latency", _check, _select, time=_time)
