"""Arranges the results of a run's cases in the comparable runs before it."""

from functools import cached_property

import numpy as np

from tvm_harness.core.record import Record
from tvm_harness.core.result import Outcome
from tvm_harness.core.run import Run
from tvm_harness.failures.gate_status import GateStatus
from tvm_harness.report.chains import RatioChains
from tvm_harness.report.grouping import in_order
from tvm_harness.store.history import Digest, History, ResultGroup, digest_of, key_of_result
from tvm_harness.wire.tensors import Tensor


class CaseHistory(Record, frozen=True):
    """A case's history in the runs that tested it. Runs are given by their index."""

    previous: int | None = None
    # The first run with its current status, and the last run before that one.
    since: int | None = None
    before_that: int | None = None


class Timeline:
    def __init__(self, run: Run, history: History) -> None:
        self.run, self.unreadable = run, history.unreadable
        self.cases = in_order(run.cases)
        keys = [key_of_result(case) for case in self.cases]
        numbers = {key: number for number, key in enumerate(keys)}
        # Each distinct result of any case. The first entry stands for a case that was not run.
        self.ends: list[ResultGroup | None] = [None]
        self.runs: list[Digest] = []
        codes, rows = dict[object, int](), []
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
        timed = {key_of_result(case): n for n, case in enumerate(self.cases) if case.measurement}
        return RatioChains(self.runs, timed)

    @cached_property
    def before(self) -> Digest | None:
        """The last run that had at least half of these cases, or else the last one that had the
        most.
        """
        shared = np.minimum(np.count_nonzero(self.marks[:-1], axis=1), (len(self.cases) + 1) // 2)
        return self.runs[int(np.flatnonzero(shared == shared.max())[-1])] if len(shared) else None

    @cached_property
    def eventful(self) -> list[int]:
        """The cases that did not simply pass in every run."""
        is_plain = np.array([end is None or end.standing is GateStatus.PASSED for end in self.ends])
        return list(np.flatnonzero(~is_plain[self.marks].all(axis=0)).tolist())

    def end_at(self, position: int, case: int) -> ResultGroup:
        end = self.ends[int(self.marks[position, case])]
        assert end is not None
        return end

    def history_of(self, case: int) -> CaseHistory:
        """Since when it has been failing or passing, in the runs that tested it.

        For a problem such as a device error, since when it has had that problem.
        """
        now = self.end_at(-1, case)
        states = self._timed_states if now.standing is GateStatus.REGRESSED else self._states
        column = self.marks[:, case]
        if now.standing.is_bad and not self.is_failing(now):
            judged, is_alike = (
                np.flatnonzero(column),
                self._urgencies[column] == now.standing.urgency,
            )
        else:
            judged, is_alike = np.flatnonzero(states[column]), states[column] == states[column[-1]]
        earlier = judged[judged < len(column) - 1]
        if not len(earlier):
            return CaseHistory()
        unlike = earlier[~is_alike[earlier]]
        last = int(unlike[-1]) if len(unlike) else None
        streak = earlier[earlier > (-1 if last is None else last)]
        return CaseHistory(
            int(earlier[-1]), int(streak[0]) if len(streak) else len(column) - 1, last
        )

    def previous_judged(self, case: int) -> int | None:
        judged = np.flatnonzero(self._states[self.marks[:-1, case]])
        return int(judged[-1]) if len(judged) else None

    @staticmethod
    def is_failing(end: ResultGroup) -> bool:
        return end.outcome.is_defect or end.standing is GateStatus.REGRESSED

    @cached_property
    def _states(self) -> Tensor:
        """For each distinct result: 1 if it passed, -1 if it failed, and 0 if it was not tested."""
        passes = (Outcome.PASS, Outcome.COMPILED)
        return np.array(
            [
                0 if not e else -1 if self.is_failing(e) else int(e.outcome in passes)
                for e in self.ends
            ]
        )

    @cached_property
    def _timed_states(self) -> Tensor:
        return np.where(self._urgencies == GateStatus.UNSETTLED.urgency, 0, self._states)

    @cached_property
    def _urgencies(self) -> Tensor:
        return np.array([end.standing.urgency if end else -1 for end in self.ends])
