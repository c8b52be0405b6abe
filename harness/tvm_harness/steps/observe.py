"""Takes one case through its steps, in order."""

from functools import partial
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.compare.tuned_share import TunedCoverage, tuned_coverage, unscheduled_share
from tvm_harness.core.case import Case
from tvm_harness.core.layers import Profile
from tvm_harness.core.result import Failure, Outcome
from tvm_harness.devices.profiler import CALLS_VARY
from tvm_harness.steps.build import Build, build, building_worker, explain
from tvm_harness.steps.compare import compare
from tvm_harness.steps.execute import Execution, execute, execute_all, time_kernels
from tvm_harness.steps.failures import Stop, step
from tvm_harness.steps.observation import Observation
from tvm_harness.steps.prepare import PreparedModel, prepare
from tvm_harness.steps.session import Session
from tvm_harness.steps.sharing import once
from tvm_harness.steps.tooling import choose_tooling
from tvm_harness.store.files import shown
from tvm_harness.store.tuning_folders import check_still_fits
from tvm_harness.workers.log import Log

_LARGE_SHARE = 0.1
_ONLY_LEVEL_TWO = (
    "on this kind of GPU, fast is level 2 with clamped indices: "
    "TVM's own fusion, with DLight's schedules"
)
_WITHOUT_GRAPHS = (
    "it replays no CUDA graph, since that needs fixed sizes, no branch, "
    "and kernels that use neither an input nor an output"
)


def observe(session: Session, case: Case, log: Log, only_build: bool = False) -> Observation:
    """Prepare, build, execute and compare. A case's own failure is returned, not raised."""
    # An implicit level changes how a suite judges the case, and not what is seen.
    key = (replace(case, is_implicit=False), only_build, session.input_sets_deadline)
    work = partial(_observe, session, case, log, only_build)
    return once(key, log, work, may_share=lambda seen: seen.outcome.is_tested)


def _observe(session: Session, case: Case, log: Log, only_build: bool) -> Observation:
    seen = Observation()
    to_run = not session.config.options.compile_only

    tooling = choose_tooling(session, case, to_run)
    if isinstance(tooling, Stop):
        return seen.stopped(tooling)
    seen = replace(seen, arch=tooling.target.get("arch", ""))
    seen = seen.with_remarks(warnings=tooling.warnings)

    model = prepare(session, case, log)
    if isinstance(model, Stop):
        return seen.stopped(model)
    seen = seen.prepared(model)
    original = model.original

    room = session.memory.room_for(original.weight_bytes)
    with room, building_worker(session, model, log) as worker:
        # The cache shares a build that succeeds, also with another device.
        work = partial(build, session, case, model, tooling, worker)
        built = once((model.bound, tooling, case.level), log, work, may_share=_is_defect)
        if isinstance(built, Stop):
            return seen.stopped(explain(session, model, built, log))
        seen = seen.built(built)
        if only_build:
            return seen
        if model.limit is not None:
            return seen.failed(Failure(Outcome.UNSUPPORTED, "run", model.limit))
        if not to_run:
            compiled = Failure(Outcome.COMPILED, "export", f"built {shown(built.library)}")
            return _with_schedules(session, case, seen, model, built, log).failed(compiled)

        execution = execute(session, case, model, built, log, worker)

    ran = _with_runs(session, seen, model, execution, log)
    if ran.failures and execution.shared_a_context and ran.outcome is not Outcome.TIMEOUT:
        # An earlier case may have damaged that context, so only a new one can fail this case.
        with building_worker(session, model, log) as unused:
            (execution,) = execute_all(session, case, model, [built], log, unused)
        ran = _with_runs(session, seen, model, execution, log)
    return ran if ran.failures else _with_schedules(session, case, ran, model, built, log)


def _is_defect(built: Build | Stop) -> bool:
    return isinstance(built, Stop) and built.failure.outcome.is_defect


def _with_runs(
    session: Session, seen: Observation, model: PreparedModel, execution: Execution, log: Log
) -> Observation:
    compared = compare(
        session, model.criteria, model.input_sets, execution.runs, model.original.source, log
    )
    return seen.executed(model.input_sets, execution, compared)


def _with_schedules(
    session: Session, case: Case, seen: Observation, model: PreparedModel, built: Build, log: Log
) -> Observation:
    """A kernel with no schedule or no tuning record is silently slow, so report their share."""
    info = built.info
    backend = session.backend_of(case)
    seconds = dict[str, float]()
    if seen.comparisons and (info.tuned or info.unscheduled):
        profile = time_kernels(session, case, model, built.library, log)
        if isinstance(profile, Profile):
            seconds = profile.seconds_by_kernel
        else:
            why = profile.failure.message if profile else CALLS_VARY
            seen = seen.with_remarks([f"the kernels could not be timed one by one: {why[:120]}"])
    if info.unscheduled is not None:
        share, text = unscheduled_share(info.unscheduled, seconds, backend.has_own_pipeline)
        is_large = share is not None and share >= _LARGE_SHARE
        seen = replace(seen, unscheduled_share=share)
        seen = seen.with_remarks(warnings=[text]) if is_large else seen.with_remarks([text])
    elif case.level.computes_schedules and not backend.schedule_rules:
        seen = seen.with_remarks([_ONLY_LEVEL_TWO])
    if info.has_graphs is False:
        seen = seen.with_remarks([_WITHOUT_GRAPHS])
    return _with_tuned_share(session, case, seen, built, seconds) if info.tuned else seen


def _with_tuned_share(
    session: Session, case: Case, seen: Observation, built: Build, seconds: dict[str, float]
) -> Observation:
    coverage = _tuned_share(session, case, built, seconds)
    if isinstance(coverage, Stop):
        return seen.stopped(coverage)
    seen = replace(seen, tuned_kernels=coverage.kernels)
    if coverage.is_whole:
        seen = seen.with_remarks([coverage.text])
    else:
        seen = seen.with_remarks(warnings=[coverage.text])
    return seen.failed(coverage.failure) if coverage.failure and seen.comparisons else seen


@step
def _tuned_share(
    session: Session, case: Case, built: Build, seconds: dict[str, float]
) -> TunedCoverage:
    coverage = tuned_coverage(built.info.tuned, seconds, case.model.manifest.tuning.min_share)
    check_still_fits(Path(str(case.level.database)), coverage.kernels, session.tvm.version)
    return coverage
