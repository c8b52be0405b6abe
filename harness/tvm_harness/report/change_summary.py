"""Summarises what changed since the last comparable run, for all report formats."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.core.record import Record
from tvm_harness.core.result import CaseResult, Outcome
from tvm_harness.core.run import Run
from tvm_harness.failures.changes import Change
from tvm_harness.failures.gate_status import GateStatus, gate_status_of
from tvm_harness.report.dates import creep_words, fix_words, since_words, time_of
from tvm_harness.report.grouping import likeness
from tvm_harness.report.series import RunScope
from tvm_harness.report.suspects import differences_from
from tvm_harness.report.timeline import Timeline, is_failing
from tvm_harness.report.verdict import TITLES, Reason, title_of, troubles_of_the_run
from tvm_harness.store.history import (
    COMPILE_ONLY,
    Digest,
    history_before,
    key_of_result,
    title_of_key,
)
from tvm_harness.wire.words import plural, some_of

OF_THE_RUN = "Trouble with the run itself"
BROKE, STILL, FIXED, _ACCEPTED = "Broke", "Still failing", "Fixed", "Accepted"
DIFFERENTLY = "Fails differently"
_CREEP, _FASTER, _DRIFT = "Slow creep", "Faster", "Drift"
# A case with no history is listed under the gate's title for its status.
_FAILURES = (BROKE, DIFFERENTLY, title_of(GateStatus.NEW), title_of(GateStatus.REGRESSED), STILL)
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
    # The cases that compile, but whose earlier failure only a run could show.
    only_compiled: list[str] = []
    # How many cases of the last full run this run lacks.
    lacks: int = 0

    @property
    def not_run_again_words(self) -> str:
        sentences = []
        for names, what in (
            (self.not_run_again, "not run again"),
            (self.only_compiled, "not checked, since this run only compiled"),
        ):
            if names:
                failures = plural(len(names), "earlier failure")
                were = "was" if len(names) == 1 else "were"
                sentences.append(f"{failures} {were} {what}: {some_of(names, _MAX_NAMED)}.")
        return " ".join(sentences)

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
            "only_compiled": self.only_compiled,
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
    recent, ran = _since_the_last_full_run(timeline), set(map(key_of_result, timeline.cases))
    found = ChangeSummary(
        before=None,
        compared_with="with no earlier run to compare with",
        differences=[],
        troubles=troubles_of_the_run(run),
        sections=sections,
        all_clear=all_clear if run.cases and run.is_of_the_suites else "",
        not_run_again=sorted(map(title_of_key, _failing_in(recent) - ran)),
        only_compiled=_only_compiled(timeline),
    )
    if position is None:
        return found
    before = timeline.runs[position]
    return replace(
        found,
        before=before.run,
        compared_with=f"since the run of {time_of(before.started)}",
        differences=differences_from(timeline, position),
        lacks=len(_widest_with(recent, ran, before) - ran),
    )


def _outcomes(timeline: Timeline) -> Iterator[tuple[str, object, SummaryEntry]]:
    """Each entry, with its section and its cause."""
    for number in timeline.eventful:
        case = timeline.cases[number]
        now = timeline.end_at(-1, number)
        position = timeline.compared_with(number)
        change = Change.NOT_COMPARED
        if position is not None:
            change = timeline.change(position, timeline.latest, number)
        if change is Change.FIXED and position is not None:
            yield _fixed(timeline, position, number)
            if now.standing is GateStatus.STALE:
                continue
        titles = [title_of(now.standing)] if now.standing.is_bad else []
        if is_failing(now) and change is Change.SAME:
            titles = [STILL] if now.standing.is_bad else []
        elif is_failing(now) and position is not None and change is not Change.NOT_COMPARED:
            titles = [DIFFERENTLY if is_failing(timeline.end_at(position, number)) else BROKE]
        titles += [_ACCEPTED] if now.standing is GateStatus.ACCEPTED else []
        for title in titles:
            yield (
                title,
                likeness(case),
                SummaryEntry(case.summary, since_words(timeline, number), [case]),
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
        creep = (chart := timeline.chart(number)) and chart.creep
        if creep and not gate_status_of(case).is_bad:
            yield _CREEP, number, SummaryEntry(creep_words(timeline, creep), "", [case])


def _only_compiled(timeline: Timeline) -> list[str]:
    names = []
    for number in timeline.eventful if timeline.run.compile_only else ():
        position = timeline.compared_with(number)
        if position is None or timeline.cases[number].outcome is not Outcome.COMPILED:
            continue
        was = timeline.end_at(position, number)
        if is_failing(was) and was.standing.is_bad and not was.is_in_build:
            names.append(timeline.cases[number].title)
    return names


def _since_the_last_full_run(timeline: Timeline) -> list[Digest]:
    """The last recent run that is aside from no other, and the later ones with its settings."""
    recent = timeline.history.digests[-_RECENT_RUNS:]
    if not timeline.run.compile_only:
        recent = [each for each in recent if each.kind != COMPILE_ONLY]
    scopes = [RunScope.of(each, len(set(each.keys))) for each in recent]
    starts = [n for n, scope in enumerate(scopes) if not any(map(scope.is_aside_from, scopes))]
    if not starts:
        return []
    start = starts[-1]
    return [
        digest
        for digest, scope in zip(recent[start:], scopes[start:], strict=True)
        if scope.overrides == scopes[start].overrides
    ]


def _failing_in(runs: Sequence[Digest]) -> set[str]:
    failing = set[str]()
    for group in (group for digest in runs for group in digest.lots):
        if group.standing.is_bad and group.standing is not GateStatus.UNSETTLED:
            failing.update(group.cases)
        elif group.outcome.is_tested:
            failing.difference_update(group.cases)
    return failing


def _widest_with(recent: Sequence[Digest], ran: set[str], before: Digest) -> set[str]:
    """The cases of the largest of these runs that has some of this run's."""
    cases = (set(digest.keys) for digest in (*recent[:1], before))
    return max((keys for keys in cases if keys & ran), key=len)
