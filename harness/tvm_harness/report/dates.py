"""Describes since when a case has had its current status."""

from tvm_harness.compare.trends import Step
from tvm_harness.core.run import moment_of
from tvm_harness.failures.gate_status import GateStatus
from tvm_harness.report.timeline import Timeline


def time_of(started: str) -> str:
    return f"{moment_of(started):%Y-%m-%d %H:%M} UTC"


def day_of(timeline: Timeline, position: int | None) -> str:
    """The date of a run, with the time if a neighbouring run started on the same day."""
    assert position is not None
    started = timeline.runs[position].started
    near = timeline.runs[max(position - 1, 0) : position + 2]
    is_alone = sum(run.started[:10] == started[:10] for run in near) == 1
    return started[:10] if is_alone else f"{moment_of(started):%Y-%m-%d %H:%M}"


def since_words(timeline: Timeline, case: int) -> str:
    """Empty for a case that has no history, or has never failed."""
    course, now = timeline.history_of(case), timeline.end_at(-1, case)
    if course.since is None:
        return ""
    since, tvm = day_of(timeline, course.since), timeline.runs[course.since].tvm
    if not timeline.is_failing(now) and now.standing.is_bad:
        return f"{now.standing.capitalize()} since {since}."
    if course.before_that is None:
        return (
            f"Failing since {since}; no stored run has passed." if timeline.is_failing(now) else ""
        )
    last, old_tvm = day_of(timeline, course.before_that), timeline.runs[course.before_that].tvm
    if not timeline.is_failing(now):
        is_judged = now.standing is not GateStatus.SKIPPED
        return f"Passing since {since}; last failed {last} on TVM {old_tvm}." if is_judged else ""
    upgrade = f" It broke with TVM {tvm}." if tvm != old_tvm else ""
    return f"Failing since {since}; last passed {last} on TVM {old_tvm}.{upgrade}"


def step_words(timeline: Timeline, step: Step) -> str:
    tvm = timeline.runs[step.night].tvm
    upgrade = f", with TVM {tvm}" if tvm != timeline.runs[step.night - 1].tvm else ""
    return f"A lasting step of {step.size:+.0%} on {day_of(timeline, step.night)}{upgrade}."


def creep_words(timeline: Timeline, creep: Step) -> str:
    since = day_of(timeline, creep.night)
    return f"{creep.size:+.1%} since {since}, in steps that each stayed under the threshold"
