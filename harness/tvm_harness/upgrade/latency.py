"""Times the builds that two TVMs made of one case."""

import statistics

from msgspec.structs import replace

from tvm_harness.core.case import Case
from tvm_harness.core.versions import changed_versions
from tvm_harness.steps.build import Build
from tvm_harness.steps.failures import step
from tvm_harness.steps.prepare import PreparedModel
from tvm_harness.steps.session import Session
from tvm_harness.suites.latency.baseline_comparison import TimingResult
from tvm_harness.timing.comparison import BuildComparison, Confirmation
from tvm_harness.timing.conditions import machine_for_timing
from tvm_harness.timing.pairs import BuildPair, OldBuild
from tvm_harness.workers.log import Log


@step
def time_both(
    old: Session,
    new: Session,
    case: Case,
    model: PreparedModel,
    before: Build,
    after: Build,
    log: Log,
) -> TimingResult:
    old_build = OldBuild(before.library, old.tvm)
    comparison = BuildComparison(BuildPair(new, case, model, after.library, old_build, log))
    with machine_for_timing(new, case):
        measured, old_samples = comparison.measure(Confirmation.TWO_OF_THREE)
        measured = comparison.with_memory(measured)
    measured = replace(
        measured,
        is_advisory=True,
        against="the earlier TVM",
        baseline_seconds=statistics.median(old_samples),
        baseline_versions={
            name: was for name, (was, _) in changed_versions(old.versions, new.versions).items()
        },
    )
    return TimingResult(measured, tuple(comparison.notes), tuple(comparison.warnings))
