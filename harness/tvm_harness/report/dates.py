"""Describes since when a case has had its current status."""

from tvm_harness.compare.trends import Step
from tvm_harness.core.run import moment_of
from tvm_harness.failures.gate_status import GateStatus
from tvm_harness.report.suspects import cause_words
from tvm_harness.report.timeline import Timeline, is_failing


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
    course = timeline.history_of(case)
    now = timeline.end_at(-1, case)
    if course.since is None:
        return ""
    since = day_of(timeline, course.since)
    if not is_failing(now) and now.standing.is_bad:
        return f"{now.standing.capitalize()} since {since}."
    if course.before_that is None:
        what = "timed it within the threshold" if now.standing is GateStatus.REGRESSED else "passed"
        return f"Failing since {since}; no stored run has {what}."
    was = timeline.end_at(course.before_that, case)
    tvm = timeline.runs[course.before_that].tvm
    last = f"{day_of(timeline, course.before_that)} on TVM {tvm}"
    if not is_failing(now):
        return f"Passing since {since}; last failed {last}."
    if is_failing(was):
        what = was.outcome if was.outcome.is_defect else was.standing
        text = f"Failing in this way since {since}; failed in another way ({what}) {last}."
    else:
        text = f"Failing since {since}; last passed {last}."
    cause = cause_words(timeline, case, course.before_that, course.since, "It broke")
    return f"{text} {cause}".strip()


def fix_words(timeline: Timeline, case: int) -> str:
    course = timeline.recovery_of(case)
    if course.since is None or course.before_that is None:
        return ""
    cause = cause_words(timeline, case, course.before_that, course.since, "It passes")
    return f"Last failed {day_of(timeline, course.before_that)}. {cause}".strip()


def step_words(timeline: Timeline, case: int, step: Step) -> str:
    earlier = timeline.chains.timed_before(case, step.night)
    cause = cause_words(timeline, case, earlier, step.night, "It came")
    return f"A lasting step of {step.size:+.0%} on {day_of(timeline, step.night)}. {cause}".strip()


def creep_words(timeline: Timeline, creep: Step) -> str:
    since = day_of(timeline, creep.night)
    return f"{creep.size:+.1%} since {since}, not counting any step above the threshold"
