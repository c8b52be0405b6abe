"""Confidence intervals for the ratio of two builds' times, and the verdicts based on them."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from tvm_harness.core.measurement import Ratio, Verdict

Difference = Literal["slower", "faster", "tie", "undecided"]
# The probability of any false alarm in a whole run, before regressions are confirmed.
FALSE_ALARMS = 0.01
# The numbers of pairs at which a verdict is attempted. They share that probability.
CHECKPOINTS = (5, 10, 20, 40, 80, 160, 320, 640, 1280, 2560)
_ALPHA_FOR_UNCHANGED = 0.01
_TRIMMED = 0.2
# Two processes differ by about this factor, which samples from one process cannot show.
_BETWEEN_PROCESSES = 1.05


def verdict_of_pairs(
    new: Sequence[float], old: Sequence[float], threshold: float, cases: int, is_last: bool
) -> tuple[Verdict, Ratio]:
    """The two samples of a pair ran back to back, so background load affected both."""
    logs = np.log(np.divide(new, old))
    limit = 1 + threshold
    # Only an alarm is corrected for the number of cases in the run.
    strict = _interval(logs, FALSE_ALARMS / (cases * len(CHECKPOINTS)))
    if strict.low > limit:
        return Verdict.REGRESSED, strict
    if strict.high < 1 / limit:
        return Verdict.IMPROVED, strict
    plain = _interval(logs, _ALPHA_FOR_UNCHANGED)
    if plain.high < limit and (plain.low > 1 / limit or is_last):
        return Verdict.UNCHANGED, plain
    return Verdict.INCONCLUSIVE, strict


def verdict_of_stored(
    new: Sequence[float], old: Sequence[float], threshold: float
) -> tuple[Verdict, Ratio]:
    """Compare with samples from another day.

    Noise only adds time, so low quantiles are compared.
    """
    value = quickest(new) / quickest(old)
    scatter = math.hypot(*(math.log(np.quantile(s, 0.25) / min(s)) for s in (new, old)))
    margin = _BETWEEN_PROCESSES * math.exp(scatter)
    ratio, limit = Ratio(value, value / margin, value * margin), 1 + threshold
    if ratio.low > limit:
        return Verdict.REGRESSED, ratio
    if ratio.high < 1 / limit:
        return Verdict.IMPROVED, ratio
    return (Verdict.UNCHANGED if value <= limit else Verdict.INCONCLUSIVE), ratio


def interval_of(samples: Sequence[float], others: Sequence[float] | None = None) -> Ratio:
    """The interval of a time, or of its ratio to `others`, sampled in the same rounds."""
    return _interval(
        np.log(np.divide(samples, 1.0 if others is None else others)), _ALPHA_FOR_UNCHANGED
    )


def median_interval(rounds: Sequence[float]) -> tuple[float, float] | None:
    """The 95% interval of the median, for any distribution. None if there are too few rounds."""
    from scipy import stats

    low, high = stats.quantile_test(rounds).confidence_interval(0.95)
    return None if math.isnan(low + high) else (float(low), float(high))


def compare_ratio(ratio: Ratio, threshold: float) -> Difference:
    """A tie needs evidence too: the whole interval must be within the threshold."""
    limit = 1 + threshold
    if ratio.low > 1 and ratio.value > limit:
        return "slower"
    if ratio.high < 1 and ratio.value < 1 / limit:
        return "faster"
    return "tie" if 1 / limit < ratio.low and ratio.high < limit else "undecided"


def pairs_needed(
    new: Sequence[float], old: Sequence[float], threshold: float, cases: int
) -> int | None:
    """How many pairs would give a verdict, if the ratio and the noise stayed as they are.

    None if even the most pairs that are ever taken would not.
    """
    logs = np.log(np.divide(new, old))
    for count in CHECKPOINTS:
        if count > len(logs):
            repeated = np.exp(np.resize(logs, count)).tolist()
            verdict, _ = verdict_of_pairs(repeated, [1.0] * count, threshold, cases, is_last=True)
            if verdict is not Verdict.INCONCLUSIVE:
                return count
    return None


def quickest(samples: Sequence[float]) -> float:
    return float(np.quantile(samples, 0.1))


def _interval(logs: "np.ndarray[tuple[int, ...], np.dtype[np.float64]]", alpha: float) -> Ratio:
    """The interval around the trimmed mean, which ignores pairs that were interrupted."""
    from scipy import stats

    ordered, count = np.sort(logs), len(logs)
    cut = int(_TRIMMED * count) if count >= CHECKPOINTS[1] else 0
    kept = ordered[cut : count - cut]
    # Tukey and McLaughlin's standard error, from the winsorised sample.
    error = np.clip(ordered, kept[0], kept[-1]).std(ddof=1) * math.sqrt(count) / len(kept)
    margin = error * stats.t.isf(alpha / 2, len(kept) - 1)
    return Ratio(*(math.exp(np.clip(kept.mean() + x, -20, 20)) for x in (0, -margin, margin)))
