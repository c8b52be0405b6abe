"""Gives each library of a case one level of latency, from the ratios that runs have measured.

Each ratio links a library to that of its baseline, and does not depend on the machine's load.
Levels are logarithms, and the earliest baseline is at zero.
"""

import heapq
import math
import statistics
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tvm_harness.compare.trends import MIN_STEP, Series, Step, creep_of, lasting_steps
from tvm_harness.store.history import Digest, Timings

# A run used another baseline than the run before it, with or without a known ratio between them.
TIED, UNTIED = 1, 2
# A step in noisy ratios may be found this many runs away from the change of library.
_NEAR = 2
_IDENTICAL = (1.0, 1.0, 1.0)


class TimedRun(NamedTuple):
    run: Digest
    how: Timings
    # The case's index in `how`.
    place: int

    @property
    def ratio(self) -> tuple[float, ...]:
        """The value and the two ends of its interval. It is empty if nothing was compared."""
        return tuple(self.how.ratios[3 * self.place : 3 * self.place + 3])

    @property
    def baseline_after(self) -> str | None:
        return self.run.run if self.how.is_recorded else self.how.baseline


@dataclass(frozen=True)
class LatencyChart:
    """An entry for each run of the series that timed the case."""

    positions: list[int]
    levels: Series
    # How far that run's interval extends below and above its own ratio.
    below: Series
    above: Series
    # The positions that were compared with stored samples, and those with another baseline.
    unpaired: list[int]
    rebased: list[tuple[int, int]]
    steps: list[Step]
    creep: Step | None


def timings_by_case(runs: Sequence[Digest], keys: Collection[str]) -> dict[str, list[TimedRun]]:
    found = defaultdict[str, list[TimedRun]](list)
    for run in runs:
        for how in run.timings:
            for place, key in enumerate(how.cases):
                if key in keys:
                    found[key].append(TimedRun(run, how, place))
    return dict(found)


def chart_of(
    timed: Sequence[TimedRun], position_of: Mapping[str, int], threshold: float
) -> LatencyChart:
    """Every ratio helps to place a library, but only the runs in `position_of` are shown."""
    ratios = [each.ratio for each in timed]
    pairs = _libraries(timed, ratios)
    links = _Links(timed, ratios, pairs)
    rows, rebased, last, baselines = [], [], 0.0, list[str | None]()
    for each, ratio, (library, base) in zip(timed, ratios, pairs, strict=True):
        is_assumed = links.place(base if ratio else library, last) and bool(baselines)
        last = links.levels[library]
        if (position := position_of.get(each.run.run)) is None:
            continue
        if baselines and (each.how.is_recorded or each.how.baseline not in baselines):
            rebased.append((position, UNTIED if is_assumed else TIED))
        baselines = [each.baseline_after, *(each.run.merged if each.how.is_recorded else ())]
        # Its own measurement, which unlike the level shows the noise.
        start, (value, low, high) = links.levels[base if ratio else library], ratio or _IDENTICAL
        is_paired = each.how.is_paired or not ratio
        is_firm = is_paired or library in links.timed_in_pairs
        variance = links.variances[library if each.how.is_recorded else base]
        rows.append((position, last, start, value, low, high, variance, is_paired, is_firm))
    columns = np.array(rows, float).reshape(-1, 9).T
    nights, levels, starts, *interval, variances, are_paired, are_firm = columns
    positions, firm = nights.astype(int), np.flatnonzero(are_firm)
    value, low, high = np.log(interval)
    widths = np.maximum(value - low, high - value)
    measured = starts + value
    steps, creep = _trends(levels[firm], measured[firm], widths[firm], variances[firm], threshold)
    return LatencyChart(
        positions=positions.tolist(),
        levels=levels,
        below=value - low,
        above=high - value,
        unpaired=positions[are_paired == 0].tolist(),
        rebased=rebased,
        steps=[replace(step, night=int(positions[firm[step.night]])) for step in steps],
        creep=creep and replace(creep, night=int(positions[firm[creep.night]])),
    )


def _libraries(
    timed: Sequence[TimedRun], ratios: Sequence[tuple[float, ...]]
) -> list[tuple[Hashable, Hashable]]:
    """For each run, its own library and its baseline's. An unknown one is named after its run."""
    own = [e.how.libraries[e.place] if e.how.libraries else 0 for e in timed]
    of_baseline = dict[str | None, Hashable]()
    for each, ratio, library in zip(timed, ratios, own, strict=True):
        if ratio == _IDENTICAL and library:
            of_baseline[each.how.baseline] = library
        if each.how.is_recorded:
            of_baseline |= dict.fromkeys((each.run.run, *each.run.merged), library or each.run.run)
    pairs: list[tuple[Hashable, Hashable]] = []
    for each, ratio, library in zip(timed, ratios, own, strict=True):
        base = of_baseline.get(each.how.baseline, each.how.baseline)
        # A library is timed against itself only if the two run under different TVMs.
        is_other_runtime = library == base and ratio not in (_IDENTICAL, ())
        pairs.append(
            ((library, each.run.tvm) if is_other_runtime else library or each.run.run, base)
        )
    return pairs


class _Links:
    """The graph of libraries, whose edges are the median ratios."""

    def __init__(
        self,
        timed: Sequence[TimedRun],
        ratios: Sequence[tuple[float, ...]],
        pairs: Sequence[tuple[Hashable, Hashable]],
    ) -> None:
        self.levels: dict[Hashable, float] = {}
        # The squared errors on the way to each level.
        self.variances = defaultdict[Hashable, float](float)
        self.timed_in_pairs = set[Hashable]()
        measured = defaultdict[tuple[bool, Hashable, Hashable], list[tuple[float, ...]]](list)
        for each, ratio, pair in zip(timed, ratios, pairs, strict=True):
            if ratio:
                measured[not each.how.is_paired, *pair].append(ratio)
        # Paired ratios come before those with stored samples, and earlier ones before later ones.
        self._edges = defaultdict[Hashable, list[tuple[bool, int, float, float, Hashable]]](list)
        for order, ((is_stored, library, base), found) in enumerate(measured.items()):
            value, _, high = (
                found[0] if len(found) == 1 else map(statistics.median, zip(*found, strict=True))
            )
            change, variance = math.log(value), math.log(high / value) ** 2
            self._edges[base].append((is_stored, 2 * order, change, variance, library))
            self._edges[library].append((is_stored, 2 * order + 1, -change, variance, base))
            self.timed_in_pairs.update(() if is_stored else (library, base))

    def place(self, first: Hashable, level: float) -> bool:
        """Assume a level for a library that has none yet, and place all that are linked to it."""
        if first in self.levels:
            return False
        waiting = [(False, -1, level, 0.0, first)]
        while waiting:
            _, _, level, variance, library = heapq.heappop(waiting)
            if library in self.levels:
                continue
            self.levels[library], self.variances[library] = level, variance
            for is_stored, order, change, error, other in self._edges[library]:
                if other not in self.levels:
                    edge = (is_stored, order, level + change, variance + error, other)
                    heapq.heappush(waiting, edge)
        return True


def _trends(
    levels: Series, measured: Series, widths: Series, variances: Series, threshold: float
) -> tuple[list[Step], Step | None]:
    """A change counts only where the library's level changes too."""
    if not len(levels) or np.ptp(levels) < MIN_STEP:
        return [], None
    jumps, steps = np.diff(levels, prepend=levels[0]), dict[int, Step]()
    for step in lasting_steps(measured, threshold, widths):
        near = range(max(step.night - _NEAR, 1), min(step.night + _NEAR + 1, len(levels)))
        after, size = np.median(levels[step.night :][: _NEAR + 1]), abs(math.log1p(step.size))
        moved = [night for night in near if jumps[night] and abs(levels[night] - after) < size / 2]
        if moved:
            night = min(moved, key=lambda night: abs(night - step.night))
            steps[night] = replace(step, night=night)
    creep = creep_of(measured, np.maximum.accumulate(variances), threshold, widths)
    # Creep takes at least two libraries that were each only a little slower.
    later = jumps[creep.night :] if creep else jumps[:0]
    is_gradual = np.count_nonzero((later > 0) & (later <= math.log1p(threshold))) > 1
    return list(steps.values()), creep if is_gradual else None
