"""Summarises what changed since the last comparable run, for all report formats."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from tvm_harness.core.record import Record
from tvm_harness.core.result import CaseResult
from tvm_harness.core.run import Run
from tvm_harness.core.versions import changed_versions
from tvm_harness.failures.changes import Change, classify
from tvm_harness.failures.gate_status import GateStatus, gate_status_of
from tvm_harness.report.dates import creep_words, day_of, since_words, time_of
from tvm_harness.report.grouping import likeness
from tvm_harness.report.timeline import Timeline
from tvm_harness.report.verdict import TITLES, Reason, title_of, troubles_of_the_run
from tvm_harness.store.history import Digest, history_before

OF_THE_RUN = "Trouble with the run itself"
_BROKE, _STILL, _FIXED = "Broke", "Still failing", "Fixed"
_CREEP, _FASTER, _DRIFT = "Slow creep", "Faster", "Drift"
# A case with no history is listed under the gate's title for its status.
_FAILURES = (_BROKE, title_of(GateStatus.NEW), title_of(GateStatus.REGRESSED), _STILL)
_ORDER = dict.fromkeys([*_FAILURES, *TITLES.values(), _FIXED, _CREEP, _FASTER, _DRIFT])


class SummaryEntry(Record, frozen=True):
    """One cause, with its cases in every suite."""

    text: str
    since: str
    cases: list[CaseResult]

    @property
    def standing(self) -> GateStatus:
        return gate_status_of(self.cases[0])


class Section(Record, frozen=True):
    title: str
    entries: list[SummaryEntry]


class ChangeSummary(Record, frozen=True):
    # The id of the run that it is compared with, and a description of that run.
    before: str | None
    compared_with: str
    # The differences in versions and in the machine.
    differences: list[str]
    troubles: list[Reason]
    sections: list[Section]
    # The text to show if there is nothing to report.
    all_clear: str

    def as_data(self) -> dict[str, object]:
        sections = {
            section.title: [
                {
                    "text": e.text,
                    "since": e.since,
                    "standing": e.standing,
                    "cases": [c.title for c in e.cases],
                }
                for e in section.entries
            ]
            for section in self.sections
        }
        return {"before": self.before, "differences": self.differences, "sections": sections}


def summarise_changes_in(results: Path, run: Run) -> ChangeSummary:
    return summarise_changes(Timeline(run, history_before(results, run)))


def summarise_changes(timeline: Timeline) -> ChangeSummary:
    run, before = timeline.run, timeline.before
    entries = defaultdict[str, dict[object, tuple[int, SummaryEntry]]](dict)
    for title, cause, since, entry in (*_outcomes(timeline), *_timings(timeline)):
        # A cause is as old as its oldest case.
        known_since, known = entries[title].get(
            cause, (since, SummaryEntry(entry.text, entry.since, []))
        )
        words = entry.since if since < known_since else known.since
        known.cases.extend(entry.cases)
        entries[title][cause] = (
            min(since, known_since),
            SummaryEntry(known.text, words, known.cases),
        )
    sections = [
        Section(
            title, sorted((e for _, e in entries[title].values()), key=lambda e: e.standing.urgency)
        )
        for title in _ORDER
        if title in entries
    ]
    all_clear = "Nothing broke, and nothing was fixed." if before else "No case needs attention."
    return ChangeSummary(
        before.run if before else None,
        f"since the run of {time_of(before.started)}"
        if before
        else "with no earlier run to compare with",
        _differences(before, timeline.runs[-1]) if before else [],
        troubles_of_the_run(run),
        sections,
        all_clear,
    )


def _outcomes(timeline: Timeline) -> Iterator[tuple[str, object, int, SummaryEntry]]:
    """Each entry, with its section, its cause, and the position of the run in which it began."""
    latest = len(timeline.runs) - 1
    for number in timeline.eventful:
        case, now = timeline.cases[number], timeline.end_at(-1, number)
        if fixed := _fixed(timeline, number):
            cause, entry = fixed
            yield _FIXED, cause, latest, entry
            if now.standing is GateStatus.STALE:
                continue
        history = timeline.history_of(number)
        title = title_of(now.standing) if now.standing.is_bad else None
        if timeline.is_failing(now) and history.previous is not None:
            was = timeline.end_at(history.previous, number).state
            if classify(was, now.state) is Change.SAME:
                title = _STILL if now.standing.is_bad else None
            elif not was.misses(now.state):
                title = _BROKE
        if title is not None:
            entry = SummaryEntry(case.summary, since_words(timeline, number), [case])
            yield title, likeness(case), latest if history.since is None else history.since, entry


def _fixed(timeline: Timeline, number: int) -> tuple[object, SummaryEntry] | None:
    """The cause of the case's last failure and its entry, if this run fixed it."""
    if (previous := timeline.previous_judged(number)) is None:
        return None
    was, now = timeline.end_at(previous, number), timeline.end_at(-1, number)
    if classify(was.state, now.state) is not Change.FIXED:
        return None
    text = f"it was {was.summary or (was.outcome if was.outcome.is_defect else was.standing)}"
    if is_stale := now.standing is GateStatus.STALE:
        text += "; its expectation is stale"
    since = f"Last failed {day_of(timeline, previous)}."
    return (was.origin or was.outcome, is_stale), SummaryEntry(
        text, since, [timeline.cases[number]]
    )


def _timings(timeline: Timeline) -> Iterator[tuple[str, object, int, SummaryEntry]]:
    for number, case in enumerate(timeline.cases):
        if (measured := case.measurement) is None:
            continue
        if measured.verdict == "improved":
            yield (
                _FASTER,
                number,
                0,
                SummaryEntry(f"{measured.ratio} against the baseline", "", [case]),
            )
        if measured.drift_warning:
            yield _DRIFT, number, 0, SummaryEntry(measured.drift_warning, "", [case])
        creep = timeline.chains.trends(number, measured.threshold)[1]
        if creep and not gate_status_of(case).is_bad:
            yield _CREEP, number, 0, SummaryEntry(creep_words(timeline, creep), "", [case])


def _differences(before: Digest, now: Digest) -> list[str]:
    was, is_now = (run.versions | run.machine for run in (before, now))
    changed = changed_versions(was, is_now).items()
    same = "the same versions" + (" and machine" if before.machine else "")
    return [f"{name} {old} → {new}" for name, (old, new) in changed] or [same]
