"""Arranges the results of a run's cases in the comparable runs before it."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from tvm_harness.core.record import Record
from tvm_harness.core.result import Conditions, Outcome
from tvm_harness.core.run import Run
from tvm_harness.failures.changes import Change, classify
from tvm_harness.failures.gate_status import GateStatus
from tvm_harness.report.chains import RatioChains
from tvm_harness.report.grouping import in_order
from tvm_harness.store.history import (
    Digest,
    History,
    ResultGroup,
    conditions_in,
    digest_of,
    key_of_result,
)

# The run to compare with must have this share of the most cases that any earlier run has.
_NEARLY_ALL = 0.9
Ends = Callable[[ResultGroup], bool]


class CaseHistory(Record, frozen=True):
    """A case's history in the runs that tested it. Runs are given by their index."""

    # The first run with its current result, and the last run before that one.
    since: int | None = None
    before_that: int | None = None


class Timeline:
    def __init__(self, run: Run, history: History) -> None:
        self.run, self.history = run, history
        self._conditions: dict[int, dict[str, Conditions]] = {}
        self.cases = in_order(run.cases)
        keys = [key_of_result(case) for case in self.cases]
        numbers = {key: number for number, key in enumerate(keys)}
        # Each distinct result of any case. The first entry stands for a case that was not run.
        self.ends: list[ResultGroup | None] = [None]
        self.runs: list[Digest] = []
        codes = dict[object, int]()
        rows = []
        for digest in [*history.digests, digest_of(run)]:
            row = np.zeros(len(keys) + 1, np.int32)
            for group in sorted(digest.lots, key=lambda group: -group.standing.urgency):
                if (end := group.state) not in codes:
                    codes[end] = len(self.ends)
                    self.ends.append(group)
                row[[numbers.get(key, -1) for key in group.cases]] = codes[end]
            if row[:-1].any() or digest.run == run.id:
                self.runs.append(digest)
                rows.append(
                    row[[numbers[key] for key in keys]] if len(numbers) < len(keys) else row[:-1]
                )
        # A row for each run, the last for this one, and a column for each case.
        self.marks = np.stack(rows)

    @cached_property
    def chains(self) -> RatioChains:
        """A case keeps its series in a run that did not time it."""
        ever = {key for digest in self.runs for each in digest.timings for key in each.cases}
        keys = enumerate(map(key_of_result, self.cases))
        return RatioChains(self.runs, {key: number for number, key in keys if key in ever})

    @cached_property
    def before(self) -> int | None:
        """The run to compare with. A run by hand of a few of these cases is passed over."""
        shared = np.count_nonzero(self.marks[:-1], axis=1)
        return (
            int(np.flatnonzero(shared >= _NEARLY_ALL * shared.max())[-1]) if len(shared) else None
        )

    @cached_property
    def eventful(self) -> list[int]:
        """The cases that did not simply pass in every run."""
        is_plain = np.array([end is None or end.standing is GateStatus.PASSED for end in self.ends])
        return list(np.flatnonzero(~is_plain[self.marks].all(axis=0)).tolist())

    def end_at(self, position: int, case: int) -> ResultGroup:
        end = self.ends[int(self.marks[position, case])]
        assert end is not None
        return end

    def conditions_at(self, position: int, case: int) -> Conditions | None:
        if position == len(self.runs) - 1:
            return self.cases[case].conditions
        if position not in self._conditions:
            self._conditions[position] = conditions_in(self.history, self.runs[position])
        return self._conditions[position].get(key_of_result(self.cases[case]))

    def compared_with(self, case: int) -> int | None:
        """The run `before` if it judged the case, or else the last run that did."""
        now = self.end_at(-1, case)
        judged = self._runs_where(case, lambda end: _can_judge(end, now))
        if not judged:
            return None
        if self.before in judged:
            judged = judged[: judged.index(self.before) + 1]
        failed = self._runs_where(case, is_failing, judged)
        if failed and not self._runs_where(
            case, self._clears(failed[-1], case), judged, failed[-1]
        ):
            return failed[-1]
        return judged[-1]

    def history_of(self, case: int) -> CaseHistory:
        """Since when it has had its current result. Each kind of failure has its own date."""
        now = self.end_at(-1, case)
        latest = len(self.runs) - 1
        if is_failing(now):
            # A build that fails says nothing about its speed.
            is_slow = now.standing is GateStatus.REGRESSED
            judged = self._runs_where(
                case, lambda end: _can_judge(end, now) and not (is_slow and end.outcome.is_defect)
            )
            unlike = self._runs_where(
                case, lambda end: classify(end.state, now.state) is not Change.SAME, judged
            )
        elif now.standing.is_bad:
            judged = self._runs_where(case, lambda _: True)
            unlike = self._runs_where(case, lambda end: end.standing is not now.standing, judged)
        else:
            return self.recovery_of(case)
        if not judged:
            return CaseHistory()
        last = unlike[-1] if unlike else None
        return CaseHistory(next((n for n in judged if last is None or n > last), latest), last)

    def recovery_of(self, case: int) -> CaseHistory:
        """Since when it has passed, if it ever failed."""
        failed = self._runs_where(case, is_failing)
        if not failed or not (clears := self._clears(failed[-1], case))(self.end_at(-1, case)):
            return CaseHistory()
        passed = self._runs_where(case, clears, after=failed[-1])
        return CaseHistory(passed[0] if passed else len(self.runs) - 1, failed[-1])

    def baseline_at(self, position: int, case: int) -> str | None:
        key = key_of_result(self.cases[case])
        timings = self.runs[position].timings
        return next((each.baseline for each in timings if key in each.cases), None)

    def _clears(self, failed: int, case: int) -> Ends:
        """Whether a result ends that run's failure. A pass that could not show it does not."""
        was = self.end_at(failed, case).state
        return lambda end: (
            end.standing is GateStatus.RECORDED or classify(was, end.state) is Change.FIXED
        )

    def _runs_where(
        self, case: int, test: Ends, among: Sequence[int] | None = None, after: int = -1
    ) -> list[int]:
        """The earlier runs in which the case's result passes a test."""
        column = self.marks[:-1, case]
        codes = [code for code in np.unique(column) if (end := self.ends[code]) and test(end)]
        found = np.flatnonzero(np.isin(column, codes))
        found = found if among is None else np.intersect1d(found, among)
        return list(found[found > after].tolist())


def is_failing(end: ResultGroup) -> bool:
    return end.outcome.is_defect or end.standing is GateStatus.REGRESSED


def _can_judge(earlier: ResultGroup, now: ResultGroup) -> bool:
    """Whether the earlier run would have shown what this run shows."""
    if now.standing is GateStatus.REGRESSED and earlier.standing is GateStatus.UNSETTLED:
        return False
    was_tested = earlier.outcome.is_tested or earlier.outcome is Outcome.COMPILED
    return was_tested and not earlier.state.misses(now.state)
