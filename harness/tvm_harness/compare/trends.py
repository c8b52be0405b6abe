"""Finds lasting steps and slow creep in one case's nightly latency."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Series = NDArray[np.float64]
# A change counts as lasting after this many nights.
_NIGHTS = 3
_MIN_STEP, _STEP_IN_NOISE = 0.02, 4
# The median distance between two samples of a normal variable, in standard deviations.
_MEDIAN_DISTANCE = 0.954


@dataclass(frozen=True)
class Step:
    """A change that happened in one night or, for creep, began in that night."""

    night: int
    # A relative change: 0.1 is 10% slower.
    size: float


def lasting_steps(levels: Series, threshold: float) -> list[Step]:
    """`levels` are logarithms.

    At the end of the series, a step above the threshold needs one night less to count.
    """
    if len(levels) < _NIGHTS:
        return []
    jumps, steps = np.diff(levels), list[Step]()
    least = max(_MIN_STEP, _STEP_IN_NOISE * _noise(levels))
    for night in (np.flatnonzero(np.abs(jumps) >= least) + 1).tolist():
        start = max(night - _NIGHTS, steps[-1].night if steps else 0)
        before, after = levels[start:night], levels[night : night + _NIGHTS]
        size = float(np.median(after) - np.median(before))
        gap = after.min() - before.max() if size > 0 else before.min() - after.max()
        has_lasted = len(after) == _NIGHTS or (len(after) > 1 and abs(size) > math.log1p(threshold))
        # Require a clear gap, because on a steady slope the neighbouring nights add as much as this
        # night.
        if has_lasted and abs(size) >= least and gap >= 0.6 * abs(size):
            steps.append(Step(night, math.expm1(size)))
    return steps


def creep_of(levels: Series, variances: Series, threshold: float) -> Step | None:
    """The slowdown since the fastest night, excluding steps that were large enough for the gate.

    `variances` is the cumulative sum of the squared errors that baseline updates introduced.
    """
    if len(levels) <= _NIGHTS:
        return None
    jumps, limit = np.diff(levels), math.log1p(threshold)
    seen = [step.night - 1 for step in lasting_steps(levels, threshold)]
    jumps[[night for night in seen if abs(jumps[night]) > limit]] = 0
    rest = np.concatenate([[0], np.cumsum(jumps)])
    held = np.median(np.lib.stride_tricks.sliding_window_view(rest, _NIGHTS), axis=1)
    held = (
        np.concatenate([rest[:1], held])
        if len(held) < 2 * _NIGHTS
        else np.concatenate([held[:1], held])
    )
    noise = _noise(levels)
    best = int(np.flatnonzero(held <= held.min() + noise)[-1])
    # All of the last nights must be slower, so that one bad night is not enough.
    growth = float(min(held[-1], rest[-_NIGHTS + 1 :].min()) - held[best])
    margin = math.sqrt(variances[-1] - variances[best] + (_STEP_IN_NOISE * noise) ** 2)
    return Step(best, math.expm1(held[-1] - held[best])) if growth > max(limit, margin) else None


def _noise(levels: Series) -> float:
    """The noise from night to night, excluding a steady slope. It is zero for a short series."""
    jumps = np.diff(levels)
    if len(jumps) < 2 * _NIGHTS:
        return 0.0
    return float(np.median(np.abs(jumps - np.median(jumps)))) / _MEDIAN_DISTANCE
