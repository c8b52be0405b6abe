"""Summarises what changed since the last comparable run, for all report formats."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from tvm_harness.core.record import Record
from tvm_harness.core.result import CaseResult, Outcome
from tvm_harness.core.run import Run
from tvm_harness.failures.changes import Change, classify
from tvm_harness.failures.gate_status import GateStatus, gate_status_of
from tvm_harness.report.dates import creep_words, fix_words, since_words, time_of
from tvm_harness.report.grouping import likeness
from tvm_harness.report.suspects import differences_from
from tvm_harness.report.timeline import Timeline, is_failing
from tvm_harness.report.verdict import TITLES, Reason, title_of, troubles_of_the_run
from tvm_harness.store.history import Digest, history_before, key_of_result, title_of_key
from tvm_harness.wire.words import plural, some_of

OF_THE_RUN = "Trouble with the run itself"
BROKE, STILL, FIXED, _ACCEPTED = "Broke", "Still failing", "Fixed", "Accepted"
_CREEP, _FASTER, _DRIFT = "Slow creep", "Faster", "Drift"
# A case with no history is listed under the gate's title for its status.
_FAILURES = (BROKE, title_of(GateStatus.NEW), title_of(GateStatus.REGRESSED), STILL)
_ORDER = dict.fromkeys([*_FAILURES, *TITLES.values(), _ACCEPTED, FIXED, _CREEP, _FASTER, _DRIFT])
_RECENT_RUNS, _MAX_NAMED = 50, 4


class SummaryEntry(Record, frozen=True):
    """One cause, with its cases in every suite. `since` is true of each of them."""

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
    # The cases that failed in the last full run or since, and that this run lacks.
    not_run_again: list[str] = []
    # How many cases of the run that it is compared with this run lacks.
    lacks: int = 0

    @property
    def not_run_again_words(self) -> str:
        if not (names := self.not_run_again):
            return ""
        were = "was" if len(names) == 1 else "were"
        failures = plural(len(names), "earlier failure")
        return f"{failures} {were} not run again: {some_of(names, _MAX_NAMED)}."

    def cases_in(self, title: str) -> list[CaseResult]:
        entries = (
            e for section in self.sections if section.title == title for e in section.entries
        )
        return [case for entry in entries for case in entry.cases]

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
        return {
            "before": self.before,
            "differences": self.differences,
            "sections": sections,
            "not_run_again": self.not_run_again,
        }


def summarise_changes_in(results: Path, run: Run) -> ChangeSummary:
    return summarise_changes(Timeline(run, history_before(results, run)))


def summarise_changes(timeline: Timeline) -> ChangeSummary:
    entries = defaultdict[str, dict[object, SummaryEntry]](dict)
    for title, cause, entry in (*_outcomes(timeline), *_timings(timeline)):
        known = entries[title].setdefault((cause, entry.since), replace(entry, cases=[]))
        known.cases.extend(entry.cases)
    sections = [
        Section(title, sorted(entries[title].values(), key=lambda e: e.standing.urgency))
        for title in _ORDER
        if title in entries
    ]
    run, position = timeline.run, timeline.before
    all_clear = (
        "No case fails the gate."
        if position is None
        else "None of these cases broke, and none was fixed."
    )
    if run.compile_only:
        all_clear = f"No build was run, so no output was checked. {all_clear}"
    found = ChangeSummary(
        before=None,
        compared_with="with no earlier run to compare with",
        differences=[],
        troubles=troubles_of_the_run(run),
        sections=sections,
        all_clear=all_clear if run.cases and run.is_of_the_suites else "",
        not_run_again=_not_run_again(timeline),
    )
    if position is None:
        return found
    before = timeline.runs[position]
    return replace(
        found,
        before=before.run,
        compared_with=f"since the run of {time_of(before.started)}",
        differences=differences_from(timeline, position),
        lacks=_size_of(before) - int(np.count_nonzero(timeline.marks[position])),
    )


def _outcomes(timeline: Timeline) -> Iterator[tuple[str, object, SummaryEntry]]:
    """Each entry, with its section and its cause."""
    for number in timeline.eventful:
        case = timeline.cases[number]
        now = timeline.end_at(-1, number)
        position = timeline.compared_with(number)
        change = Change.NOT_COMPARED
        if position is not None:
            change = classify(timeline.end_at(position, number).state, now.state)
        if (
            change is Change.FIXED
            and position is not None
            and _is_a_fix(timeline, position, number)
        ):
            yield _fixed(timeline, position, number)
            if now.standing is GateStatus.STALE:
                continue
        titles = [title_of(now.standing)] if now.standing.is_bad else []
        if is_failing(now) and change is Change.SAME:
            titles = [STILL] if now.standing.is_bad else []
        elif is_failing(now) and change is not Change.NOT_COMPARED:
            titles = [BROKE]
        titles += [_ACCEPTED] if now.standing is GateStatus.ACCEPTED and case.failure else []
        for title in titles:
            yield (
                title,
                likeness(case),
                SummaryEntry(case.summary, since_words(timeline, number), [case]),
            )


def _is_a_fix(timeline: Timeline, position: int, number: int) -> bool:
    """A slowdown that a new baseline has absorbed is not fixed."""
    if timeline.end_at(position, number).standing is not GateStatus.REGRESSED:
        return True
    measured = timeline.cases[number].measurement
    return measured is not None and timeline.baseline_at(position, number) in (
        None,
        measured.baseline,
    )


def _fixed(timeline: Timeline, position: int, number: int) -> tuple[str, object, SummaryEntry]:
    was = timeline.end_at(position, number)
    text = f"it was {was.summary or (was.outcome if was.outcome.is_defect else was.standing)}"
    if is_stale := timeline.end_at(-1, number).standing is GateStatus.STALE:
        text += "; its expectation is stale"
    entry = SummaryEntry(text, fix_words(timeline, number), [timeline.cases[number]])
    return FIXED, (was.origin or was.outcome, is_stale), entry


def _timings(timeline: Timeline) -> Iterator[tuple[str, object, SummaryEntry]]:
    for number, case in enumerate(timeline.cases):
        if (measured := case.measurement) is None:
            continue
        if measured.verdict == "improved":
            text = f"{measured.ratio} against {measured.against}"
            yield _FASTER, number, SummaryEntry(text, "", [case])
        if measured.drift_warning:
            text = measured.drift_warning.removeprefix("drift: ")
            yield _DRIFT, number, SummaryEntry(text, "", [case])
        creep = timeline.chains.trends(number, measured.threshold)[1]
        if creep and not gate_status_of(case).is_bad:
            yield _CREEP, number, SummaryEntry(creep_words(timeline, creep), "", [case])


def _not_run_again(timeline: Timeline) -> list[str]:
    """A full run is one with at least half as many cases as the largest recent run."""
    recent = timeline.history.digests[-_RECENT_RUNS:]
    sizes = list(map(_size_of, recent))
    start = max((n for n, size in enumerate(sizes) if 2 * size >= max(sizes)), default=0)
    fails = dict[str, bool]()
    for digest in recent[start:]:
        for group in digest.lots:
            if group.outcome.is_tested or group.outcome is Outcome.COMPILED:
                fails |= dict.fromkeys(group.cases, is_failing(group) and group.standing.is_bad)
    ran = set(map(key_of_result, timeline.cases))
    return sorted(
        title_of_key(key) for key, has_failed in fails.items() if has_failed and key not in ran
    )


def _size_of(digest: Digest) -> int:
    return len({key for group in digest.lots for key in group.cases})
