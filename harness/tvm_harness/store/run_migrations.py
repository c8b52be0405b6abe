"""Fills in what a run lacks if an earlier release stored it."""

from msgspec.structs import replace

from tvm_harness.core.assessment import Assessment
from tvm_harness.core.result import CaseResult
from tvm_harness.core.run import Run

# How the `news` of an accepted result started, before there was a field for it.
_ACCEPTED = tuple(
    f"accepted {word}" for word in ("new ", "different ", "unexpected ", "without a ")
)


def migrated(run: Run) -> Run:
    cases = tuple(map(_with_acceptance, run.cases))
    return replace(run, cases=cases, assessments=tuple(map(_with_level_times, run.assessments)))


def _with_acceptance(result: CaseResult) -> CaseResult:
    if result.accepted is not None or result.news is None:
        return result
    return replace(result, accepted=result.news.startswith(_ACCEPTED))


def _with_level_times(found: Assessment) -> Assessment:
    """A level used to have only a trimmed mean, which stands in for its median."""
    levels = []
    for trial in found.levels:
        if trial.seconds is not None and trial.median_seconds is None:
            trial = replace(
                trial,
                processors=found.processors,
                median_seconds=trial.seconds.value,
                median_interval=(trial.seconds.low, trial.seconds.high),
                onnxruntime_seconds=found.onnxruntime_seconds,
            )
        levels.append(trial)
    return replace(found, levels=tuple(levels))
