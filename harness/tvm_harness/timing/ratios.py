"""Confidence intervals for the ratio of two builds' times, and the verdicts based on them."""

import math
from collections.abc import Sequence

import numpy as np

from tvm_harness.core.measurement import Ratio, Verdict
from tvm_harness.wire.differences import is_no_slower

# The probability of any false alarm in a whole run, before regressions are confirmed.
FALSE_ALARMS = 0.01
# The numbers of pairs at which a verdict is attempted. They share that probability.
CHECKPOINTS = (5, 10, 20, 40, 80, 160, 320, 640, 1280, 2560)
_ALPHA_FOR_UNCHANGED = 0.01
_TRIMMED = 0.2
# Two processes differ by about this factor, which samples from one process cannot show.
_BETWEEN_PROCESSES = 1.05
_CHANGES = {"slower": Verdict.REGRESSED, "faster": Verdict.IMPROVED}


def verdict_of_pairs(
    new: Sequence[float], old: Sequence[float], threshold: float, cases: int, is_last: bool
) -> tuple[Verdict, Ratio]:
    """The two samples of a pair ran back to back, so background load affected both."""
    logs = np.log(np.divide(new, old))
    # Only an alarm is corrected for the number of cases in the run.
    strict = _interval(logs, FALSE_ALARMS / (cases * len(CHECKPOINTS)))
    if change := _CHANGES.get(strict.difference(threshold)):
        return change, strict
    plain = _interval(logs, _ALPHA_FOR_UNCHANGED)
    if plain.difference(threshold) == "tie" or (is_last and is_no_slower(plain.high, threshold)):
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
    ratio = Ratio(value, value / margin, value * margin)
    if change := _CHANGES.get(ratio.difference(threshold)):
        return change, ratio
    # The margin alone is as wide as the usual threshold, so only the value can be within it.
    if is_no_slower(value, threshold):
        return Verdict.UNCHANGED, ratio
    return Verdict.INCONCLUSIVE, ratio


def interval_of(samples: Sequence[float], others: Sequence[float] | None = None) -> Ratio:
    """The interval of a time, or of its ratio to `others`, sampled in the same rounds."""
    values = samples if others is None else np.divide(samples, others)
    return _interval(np.log(values), _ALPHA_FOR_UNCHANGED)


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

    ordered = np.sort(logs)
    count = len(logs)
    cut = int(_TRIMMED * count) if count >= CHECKPOINTS[1] else 0
    kept = ordered[cut : count - cut]
    # Tukey and McLaughlin's standard error, from the winsorised sample.
    error = np.clip(ordered, kept[0], kept[-1]).std(ddof=1) * math.sqrt(count) / len(kept)
    margin = error * stats.t.isf(alpha / 2, len(kept) - 1)
    return Ratio(*(math.exp(np.clip(kept.mean() + x, -20, 20)) for x in (0, -margin, margin)))
