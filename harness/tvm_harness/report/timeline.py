"""Arranges the results of a run's cases in the series of runs before it."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from tvm_harness.core.record import Record
from tvm_harness.core.result import Conditions, Outcome
from tvm_harness.core.run import Run
from tvm_harness.core.settings import LatencySettings
from tvm_harness.failures.changes import Change, classify
from tvm_harness.failures.gate_status import GateStatus
from tvm_harness.report.grouping import in_order
from tvm_harness.report.library_levels import LatencyChart, TimedRun, chart_of, timings_by_case
from tvm_harness.report.series import series_before
from tvm_harness.store.history import (
    History,
    ResultGroup,
    conditions_in,
    digest_of,
    key_of_result,
)


class CaseHistory(Record, frozen=True):
    """Runs are given by their position in the series."""

    # The first run with its current result, and the last run that judged it before that one.
    since: int | None = None
    before_that: int | None = None


class Timeline:
    def __init__(self, run: Run, history: History) -> None:
        self.run, self.history = run, history
        self.cases = in_order(run.cases)
        self._keys = keys = [key_of_result(case) for case in self.cases]
        numbers = {key: number for number, key in enumerate(keys)}
        own = digest_of(run)
        self.runs = [*series_before(own, history.digests, set(keys)), own]
        self.latest = len(self.runs) - 1
        self._positions = {digest.run: position for position, digest in enumerate(self.runs)}
        self._conditions: dict[int, dict[str, Conditions]] = {}
        self._charts: dict[int, LatencyChart] = {}
        self._baselines: dict[int, dict[str, str | None]] = {}
        # Each distinct result of any case. The first entry stands for a case that was not run.
        self.ends: list[ResultGroup | None] = [None]
        codes = dict[object, int]()
        # A row for each run, and a column for each case. The last column takes all other cases.
        marks = np.zeros((len(self.runs), len(keys) + 1), np.int32)
        for row, digest in zip(marks, self.runs, strict=True):
            for group in sorted(digest.lots, key=lambda group: -group.standing.urgency):
                if (end := (group.state, group.model)) not in codes:
                    codes[end] = len(self.ends)
                    self.ends.append(group)
                row[[numbers.get(key, -1) for key in group.cases]] = codes[end]
        self.marks = marks[:, [numbers[key] for key in keys]]

    @property
    def before(self) -> int | None:
        """The run to compare with."""
        return self.latest - 1 if self.latest else None

    @cached_property
    def eventful(self) -> list[int]:
        """The cases that did not simply pass in every run."""
        is_plain = np.array([end is None or end.standing is GateStatus.PASSED for end in self.ends])
        return list(np.flatnonzero(~is_plain[self.marks].all(axis=0)).tolist())

    @cached_property
    def timings(self) -> dict[str, list[TimedRun]]:
        """They include experiments, since one of those may have recorded a baseline."""
        return timings_by_case([*self.history.digests, self.runs[-1]], set(self._keys))

    def chart(self, case: int) -> LatencyChart | None:
        """A case keeps its chart in a run that did not time it."""
        if case not in self._charts and (timed := self.timings.get(self._keys[case])):
            threshold = (self.cases[case].measurement or LatencySettings()).threshold
            self._charts[case] = chart_of(timed, self._positions, threshold)
        return self._charts.get(case)

    def end_at(self, position: int, case: int) -> ResultGroup:
        end = self.ends[int(self.marks[position, case])]
        assert end is not None
        return end

    def conditions_at(self, position: int, case: int) -> Conditions | None:
        if position == self.latest:
            return self.cases[case].conditions
        if position not in self._conditions:
            self._conditions[position] = conditions_in(self.history, self.runs[position])
        return self._conditions[position].get(self._keys[case])

    def _baseline_at(self, position: int, case: int) -> str | None:
        """The id of the run that recorded it, which may be that run itself."""
        if case not in self._baselines:
            timed = self.timings.get(self._keys[case], ())
            self._baselines[case] = {each.run.run: each.baseline_after for each in timed}
        return self._baselines[case].get(self.runs[position].run)

    def has_changed_baseline(self, earlier: int, later: int, case: int) -> bool:
        """A baseline has the id of the shard that recorded it, not that of its whole night."""
        was, now = (self._baseline_at(position, case) for position in (earlier, later))
        return None not in (was, now) and now not in (was, *self.runs[earlier].merged)

    def change(self, earlier: int, later: int, case: int) -> Change:
        """A failure belongs to its model, and a slowdown to its baseline."""
        was, now = self.end_at(earlier, case), self.end_at(later, case)
        change = classify(was.state, now.state)
        is_of_a_slowdown = was.standing is GateStatus.REGRESSED and change in (
            Change.SAME,
            Change.FIXED,
        )
        if is_of_a_slowdown and self.has_changed_baseline(earlier, later, case):
            return Change.DIFFERENT if change is Change.SAME else Change.NOT_COMPARED
        is_replaced = len({was.model, now.model} - {""}) > 1
        return Change.DIFFERENT if change is Change.SAME and is_replaced else change

    def compared_with(self, case: int) -> int | None:
        """The last run that judged the case, or its last failure if no run has cleared that."""
        judged = self._judged(case)
        failed = [position for position in judged if is_failing(self.end_at(position, case))]
        if failed and not any(self._clears(failed[-1], n, case) for n in judged if n > failed[-1]):
            return failed[-1]
        return judged[-1] if judged else None

    def history_of(self, case: int) -> CaseHistory:
        """Since when it has had its current result. Each kind of failure has its own date."""
        now = self.end_at(-1, case)
        if not (is_failing(now) or now.standing.is_bad):
            return self.recovery_of(case)
        judged = self._judged(case) if is_failing(now) else self.runs_where(case, lambda _: True)
        since = self.latest
        for position in reversed(judged):
            if is_failing(now):
                is_alike = self.change(position, self.latest, case) is Change.SAME
            else:
                is_alike = self.end_at(position, case).standing is now.standing
            if not is_alike:
                return CaseHistory(since, position)
            since = position
        return CaseHistory(since if judged else None)

    def recovery_of(self, case: int) -> CaseHistory:
        """Since when it has passed, if it ever failed."""
        failed = self.runs_where(case, is_failing)
        if not failed or not self._clears(failed[-1], self.latest, case):
            return CaseHistory()
        later = (n for n in range(failed[-1] + 1, len(self.runs)) if self.marks[n, case])
        return CaseHistory(next(n for n in later if self._clears(failed[-1], n, case)), failed[-1])

    def runs_where(self, case: int, test: Callable[[ResultGroup], bool]) -> list[int]:
        """The earlier runs in which the case's result passes a test."""
        column = self.marks[:-1, case]
        codes = [code for code in np.unique(column) if (end := self.ends[code]) and test(end)]
        return list(np.flatnonzero(np.isin(column, codes)).tolist())

    def _judged(self, case: int) -> list[int]:
        """The earlier runs that would have shown what this run shows."""
        now = self.end_at(-1, case)
        tested = self.runs_where(
            case,
            lambda end: (
                (end.outcome.is_tested or end.outcome is Outcome.COMPILED)
                and not end.state.misses(now.state)
            ),
        )
        if now.standing is not GateStatus.REGRESSED:
            return tested
        # A run that had a newer baseline says nothing, once the older one has been put back.
        return [
            position
            for position in tested
            if (end := self.end_at(position, case)).standing is not GateStatus.UNSETTLED
            and not end.outcome.is_defect
            and not self._has_newer_baseline(position, case)
        ]

    def _has_newer_baseline(self, position: int, case: int) -> bool:
        was, now = (self._baseline_at(each, case) or "" for each in (position, self.latest))
        return was > now and now not in self.runs[position].merged

    def _clears(self, failed: int, later: int, case: int) -> bool:
        """Whether a later run ends a failure. A pass that could not show it does not."""
        was, now = self.end_at(failed, case), self.end_at(later, case)
        is_recorded = now.standing is GateStatus.RECORDED
        return is_recorded or classify(was.state, now.state) is Change.FIXED


def is_failing(end: ResultGroup) -> bool:
    return end.outcome.is_defect or end.standing is GateStatus.REGRESSED
