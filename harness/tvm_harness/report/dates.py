"""Describes since when a case has had its current status."""

from tvm_harness.compare.trends import Step
from tvm_harness.core.result import Outcome
from tvm_harness.core.run import moment_of
from tvm_harness.failures.gate_status import GateStatus
from tvm_harness.report.suspects import cause_words
from tvm_harness.report.timeline import Timeline, is_failing


def time_of(started: str) -> str:
    return f"{moment_of(started):%Y-%m-%d %H:%M} UTC"


def day_of(timeline: Timeline, position: int | None) -> str:
    """The date of a run, with as much of the time as tells it from its neighbours."""
    assert position is not None
    own = moment_of(timeline.runs[position].started)
    near = [moment_of(run.started) for run in timeline.runs[max(position - 1, 0) : position + 2]]
    for form in ("%Y-%m-%d", "%Y-%m-%d %H:%M"):
        if sum(f"{each:{form}}" == f"{own:{form}}" for each in near) == 1:
            return f"{own:{form}}"
    return f"{own:%Y-%m-%d %H:%M:%S}"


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
    if not is_failing(was):
        cause = cause_words(timeline, case, course.before_that, course.since, "It broke")
        return f"Failing since {since}; last passed {last}. {cause}".strip()
    if was.model != now.model and was.origin == now.origin:
        text = f"Failing with this model since {since}; the one before it last failed {last}."
    else:
        what = was.outcome if was.outcome.is_defect else was.standing
        text = f"It fails differently since {since}; the earlier failure ({what}) was seen {last}."
    passed = timeline.runs_where(
        case, lambda end: end.outcome is Outcome.PASS and not is_failing(end)
    )
    passed = [position for position in passed if position < course.before_that]
    text += (
        f" It last passed {day_of(timeline, passed[-1])}."
        if passed
        else " No stored run has passed."
    )
    cause = cause_words(timeline, case, course.before_that, course.since, "The failure changed")
    return f"{text} {cause}".strip()


def fix_words(timeline: Timeline, case: int) -> str:
    course = timeline.recovery_of(case)
    if course.since is None or course.before_that is None:
        return ""
    cause = cause_words(timeline, case, course.before_that, course.since, "It passes")
    return f"Last failed {day_of(timeline, course.before_that)}. {cause}".strip()


def step_words(timeline: Timeline, case: int, step: Step) -> str:
    chart = timeline.chart(case)
    assert chart is not None
    earlier = chart.positions[chart.positions.index(step.night) - 1]
    cause = cause_words(timeline, case, earlier, step.night, "It came")
    return f"A lasting step of {step.size:+.0%} on {day_of(timeline, step.night)}. {cause}".strip()


def creep_words(timeline: Timeline, creep: Step) -> str:
    since = day_of(timeline, creep.night)
    return f"{creep.size:+.1%} since {since}, not counting any step above the threshold"
