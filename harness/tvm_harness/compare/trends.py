"""Finds lasting steps and slow creep in one case's nightly latency.

Times are logarithms. Each night's noise is the larger of two estimates: its own confidence
interval, and the scatter between neighbouring nights.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from tvm_harness.compare.change_points import change_points, running_sums

Series = NDArray[np.float64]
Nights = NDArray[np.int_]
# A change counts as lasting after this many nights. At most _WINDOW nights on each side are used.
_NIGHTS, _WINDOW = 3, 15
MIN_STEP = 0.02
# The chance of a false step in a whole series, and again that of false creep.
_RISK = 0.001
# A few nights say little about their scatter, but it never explains a change as large as this.
_PLAIN_CHANGE = 0.45
# Half of an interval, in standard deviations, if a night may lie anywhere within its interval.
_HALF_WIDTH = math.sqrt(3)
# Intervals that agree with the scatter count as this many more nights of evidence about it.
_CREDIT_FOR_INTERVALS = 30
# In a series of over this many nights, a step needs more than this many standard errors.
_LONG, _FLAT_WITHIN = 60, 4
_OUTLIER, _NORMAL_MEDIAN, _MEDIAN_VARIANCE = 5, 0.6745, math.pi / 2


@dataclass(frozen=True)
class Step:
    """A change that happened in one night or, for creep, began in that night."""

    night: int
    # A relative change: 0.1 is 10% slower.
    size: float
    # The smallest change that would have stood out from the noise.
    margin: float = 0.0


@dataclass(frozen=True)
class _TestedStep:
    step: Step
    stands_out: bool
    is_abrupt: bool


@dataclass(frozen=True)
class _NightlyNoise:
    variances: Series
    # How many standard errors a change must be.
    factor: float
    # The part of each variance that the night's own interval explains.
    own: Series

    def margin(self, variance: float, own_variance: float) -> float:
        plain = _PLAIN_CHANGE + _HALF_WIDTH * math.sqrt(own_variance)
        return min(self.factor * math.sqrt(variance), plain)


def lasting_steps(levels: Series, threshold: float, widths: Series | None = None) -> list[Step]:
    """`widths` has half of each night's interval.

    At the end of the series, a step above the threshold needs one night less to count.
    """
    if len(levels) < _NIGHTS:
        return []
    widths = np.zeros(len(levels)) if widths is None else widths
    levels = _without_spikes(levels)
    # The median jump is not affected by the steps, which are yet to be found.
    scatter = (float(np.median(np.abs(np.diff(levels)))) / _NORMAL_MEDIAN) ** 2 / 2
    variances = np.maximum(np.maximum(widths / _HALF_WIDTH, MIN_STEP / 4) ** 2, scatter)
    if len(levels) > _LONG and _is_plainly_flat(levels, variances):
        return []
    starts = change_points(levels, variances)
    parts = np.split(np.arange(len(levels)), starts)
    # Each step is tested between its two parts, until all that are left pass.
    while len(parts) > 1:
        noise = _noise_of(levels, widths, starts)
        tested = [_step_between(levels, noise, sides, threshold) for sides in pairwise(parts)]
        rejected = [n for n, each in enumerate(tested) if not each.stands_out]
        if not rejected and len(lasting := _lasting(parts)) < len(parts):
            parts = lasting
            continue
        if not (rejected := rejected or [n for n, each in enumerate(tested) if not each.is_abrupt]):
            return [each.step for each in tested]
        weakest = min(rejected, key=lambda n: abs(math.log1p(tested[n].step.size)))
        earlier, later = parts[weakest : weakest + 2]
        if earlier[-1] + 1 == later[0]:
            starts.remove(later[0])
        parts[weakest : weakest + 2] = [np.concatenate([earlier, later])]
    return []


def creep_of(
    levels: Series, variances: Series, threshold: float, widths: Series | None = None
) -> Step | None:
    """The slowdown since the fastest nights, excluding steps that were large enough for the gate.

    `variances` is the cumulative sum of the squared errors that baseline updates introduced.
    """
    limit = math.log1p(threshold)
    if len(levels) <= _NIGHTS or np.ptp(levels) <= limit:
        return None
    widths = np.zeros(len(levels)) if widths is None else widths
    # An unusually vague night could make one large change look like two small ones.
    kept = np.flatnonzero(widths <= max(limit, 2 * float(np.median(widths))))
    creep = _creep_in(levels[kept], variances[kept], threshold, widths[kept])
    return creep and replace(creep, night=int(kept[creep.night]))


def _creep_in(levels: Series, variances: Series, threshold: float, widths: Series) -> Step | None:
    limit, count = math.log1p(threshold), len(levels)
    if count <= _NIGHTS:
        return None
    steps = lasting_steps(levels, threshold, widths)
    if not steps and np.median(levels[-_NIGHTS:]) - levels.min() <= limit:
        return None
    rest, variances = _without_spikes(levels), variances.copy()
    for step in (step for step in steps if abs(math.log1p(step.size)) > limit):
        rest[step.night :] -= math.log1p(step.size)
        variances[step.night :] += step.margin**2
    jumps = np.diff(rest)
    is_sudden = np.abs(jumps) > np.maximum(limit, 2 * (widths[1:] + widths[:-1]))
    noise = _noise_of(rest, widths, [step.night for step in steps])
    for span in sorted({min(_NIGHTS, count // 2), min(_WINDOW, count // 3) or 1} - {1}):
        held = np.median(np.lib.stride_tricks.sliding_window_view(rest, span), axis=1)
        spread, own = (
            _MEDIAN_VARIANCE * np.convolve(each, np.ones(span), "valid") / span**2
            for each in (noise.variances, noise.own)
        )
        earlier = held[: count - 2 * span + 1]
        best = int(np.flatnonzero(earlier <= earlier.min() + math.sqrt(spread.min()) / 2)[-1])
        # Both of the last nights must be slower, so that one bad night is not enough.
        growth = float(min(held[-1], rest[-2:].min() + math.sqrt(noise.variances[-1])) - held[best])
        margin = noise.margin(spread[-1] + spread[best], own[-1] + own[best])
        # A sudden change is no creep, even if it was too brief to be a lasting step.
        sudden = np.cumsum((jumps * is_sudden)[::-1])[::-1][best : best + span].max()
        least = math.sqrt(margin**2 + variances[-1] - variances[best])
        if growth > max(limit + max(sudden, 0), least):
            return Step(best, math.expm1(held[-1] - held[best]), margin)
    return None


def _is_plainly_flat(levels: Series, variances: Series) -> bool:
    """A quick test that spares most long series the search, which takes quadratic time."""
    weights, sums = running_sums(levels, variances)
    nights = np.arange(1, len(levels))
    for span in (_NIGHTS, _WINDOW // 2, _WINDOW):
        lows, highs = np.maximum(nights - span, 0), np.minimum(nights + span, len(levels))
        before, after = weights[nights] - weights[lows], weights[highs] - weights[nights]
        sizes = (sums[highs] - sums[nights]) / after - (sums[nights] - sums[lows]) / before
        least = np.minimum(_FLAT_WITHIN * np.sqrt(1 / before + 1 / after), _PLAIN_CHANGE)
        if np.any(np.abs(sizes) > least):
            return False
    return True


def _lasting(parts: list[Nights]) -> list[Nights]:
    """The first part always counts, since it may be only the baseline's own night."""
    first, *middle, last = parts
    kept = [first, *(part for part in middle if len(part) >= _NIGHTS)]
    return [*kept, last] if len(last) >= _NIGHTS - 1 else kept


def _step_between(
    levels: Series, noise: _NightlyNoise, parts: tuple[Nights, Nights], threshold: float
) -> _TestedStep:
    sides, night = (parts[0][-_WINDOW:], parts[1][:_WINDOW]), int(parts[1][0])
    before, after = (levels[side] for side in sides)
    means = [np.average(levels[side], weights=1 / noise.variances[side]) for side in sides]
    variance, own_variance = (
        sum(1 / float(np.sum(1 / each[side])) for side in sides)
        for each in (noise.variances, noise.own)
    )
    size, margin = float(means[1] - means[0]), noise.margin(variance, own_variance)
    least = MIN_STEP if len(after) >= _NIGHTS else max(MIN_STEP, math.log1p(threshold))
    stands_out = abs(size) >= max(least, margin)
    is_abrupt = stands_out and _is_abrupt(before, after, size)
    if min(len(before), len(after)) <= _NIGHTS:  # one busy night would pull the mean of so few
        size = float(np.median(after) - np.median(before))
    return _TestedStep(Step(night, math.expm1(size), margin), stands_out, is_abrupt)


def _is_abrupt(before: Series, after: Series, size: float) -> bool:
    """Whether two flat parts describe the nights better than a slope or a single odd night does."""
    for own, other, sign in ((before, after, -1), (after, before, 1)):
        if len(own) <= _NIGHTS and min(sign * (own - np.median(other)) / size) < 0.5:
            return False
    both = np.concatenate([before, after])
    nights = np.arange(len(both)) - (len(both) - 1) / 2
    off_a_line = len(both) * both.var() - (nights @ both) ** 2 / (nights @ nights)
    return bool(len(before) * before.var() + len(after) * after.var() < off_a_line)


def _noise_of(levels: Series, widths: Series, steps: list[int]) -> _NightlyNoise:
    """The scatter is measured from night to night, so that neither steps nor a slope add to it."""
    jumps = np.delete(np.diff(levels), [night - 1 for night in steps])
    if len(jumps) > 2 * _NIGHTS:
        jumps = jumps - np.median(jumps)
        jumps = np.minimum(np.abs(jumps), _OUTLIER * np.median(np.abs(jumps)) / _NORMAL_MEDIAN)
    scatter = float(np.mean(jumps**2)) / 2 if len(jumps) else 0.0
    own = np.maximum(widths / _HALF_WIDTH, 1e-4) ** 2
    # Neighbouring jumps share a night, so they are not independent.
    freedom = max(len(jumps) * 2 / 3, 1) + _CREDIT_FOR_INTERVALS * (scatter <= 4 * np.median(own))
    return _NightlyNoise(
        np.maximum(own, scatter), -float(stdtrit(freedom, _RISK / 2 / len(levels))), own
    )


def _without_spikes(levels: Series) -> Series:
    """Replace each night that is far from both of its neighbours."""
    middle = levels.copy()
    middle[1:-1] = np.median([levels[:-2], levels[1:-1], levels[2:]], axis=0)
    usual = np.median(np.abs(np.diff(levels))) / _NORMAL_MEDIAN
    return np.where(np.abs(levels - middle) > _OUTLIER * usual, middle, levels)
