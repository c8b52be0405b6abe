"""Links each case's ratios across baseline updates into one series that does not depend on load."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tvm_harness.compare.trends import Step, creep_of, lasting_steps
from tvm_harness.store.history import Digest, Timings
from tvm_harness.wire.tensors import Tensor

# A run replaced a case's baseline, with or without a paired comparison with the old one.
TIED, UNTIED = 1, 2


class RatioChains:
    """Arrays with a row for each run and a column for each timed case.

    The values are logarithms.
    """

    def __init__(self, runs: Sequence[Digest], timed: Mapping[str, int]) -> None:
        """`timed` maps each timed case to its index in the run."""
        self._columns = {key: column for column, key in enumerate(timed)}
        self.column_of = {number: column for column, number in enumerate(timed.values())}
        shape = (len(runs), len(timed) + 1)
        count = len(timed) + 1
        # The ratio to the first baseline, and how far its interval extends below and above it.
        self.levels, self.below, self.above = (np.full(shape, np.nan) for _ in range(3))
        self.is_paired = np.zeros(shape, bool)
        self.rebased = np.zeros(shape, np.int8)
        self._variances = np.zeros(shape)
        self._trends: dict[int, tuple[list[Step], Step | None]] = {}
        self._names: dict[str | None, int] = {}
        # For each case: its baseline, that baseline's level, the last level seen, and the
        # accumulated variance.
        self._baseline = np.full(count, -1)
        self._base = np.zeros(count)
        self._last = np.zeros(count)
        self._variance = np.zeros(count)
        for position, digest in enumerate(runs):
            for timings in digest.timings:
                self._add(position, digest.run, timings)
            self._variances[position] = self._variance

    def trends(self, case: int, threshold: float) -> tuple[list[Step], Step | None]:
        """The case's lasting steps and creep, by run index. Only paired timings are used."""
        if case not in self.column_of:
            return [], None
        if case not in self._trends:
            self._trends[case] = self._trends_of(self.column_of[case], threshold)
        return self._trends[case]

    def timed_before(self, case: int, position: int) -> int:
        """The last earlier run that timed the case in pairs."""
        return int(np.flatnonzero(self.is_paired[:position, self.column_of[case]])[-1])

    def _trends_of(self, column: int, threshold: float) -> tuple[list[Step], Step | None]:
        nights = np.flatnonzero(self.is_paired[:, column])
        levels, variances = self.levels[nights, column], self._variances[nights, column]
        widths = np.maximum(self.below[nights, column], self.above[nights, column])
        steps = lasting_steps(levels, threshold, widths)
        creep = creep_of(levels, variances, threshold, widths)
        placed = [replace(step, night=int(nights[step.night])) for step in steps]
        return placed, creep and replace(creep, night=int(nights[creep.night]))

    def _add(self, position: int, run: str, timings: Timings) -> None:
        columns = np.array([self._columns.get(key, -1) for key in timings.cases])
        if timings.ratios:
            self._move_to(position, columns, timings.baseline, UNTIED)
            value, low, high = np.log(np.reshape(timings.ratios, (-1, 3))).T
            self.levels[position, columns] = self._base[columns] + value
            self.below[position, columns] = value - low
            self.above[position, columns] = high - value
            self.is_paired[position, columns] = timings.is_paired
            if timings.is_paired:
                self._last[columns] = self.levels[position, columns]
        if timings.is_recorded:
            if timings.ratios:
                self._variance[columns] += self.above[position, columns] ** 2
            else:
                # The first baseline is where the series begins.
                first = columns[self._baseline[columns] < 0]
                self.levels[position, first] = self.below[position, first] = 0
                self.above[position, first], self.is_paired[position, first] = 0, True
            self._move_to(position, columns, run, TIED if timings.ratios else UNTIED)

    def _move_to(self, position: int, columns: Tensor, baseline: str | None, how: int) -> None:
        """A baseline that was not compared with the previous one is assumed to be at the last
        level.
        """
        name = self._names.setdefault(baseline, len(self._names))
        moved = columns[self._baseline[columns] != name]
        self.rebased[position, moved] = how * (self._baseline[moved] >= 0)
        self._base[moved], self._baseline[moved] = self._last[moved], name
