"""The confidence interval of a median. Reproducers embed it, so it does not use scipy."""

import math
from collections.abc import Sequence


def median_interval(values: Sequence[float], confidence: float) -> tuple[float, float] | None:
    """It holds for any distribution. None if there are too few values for that confidence."""
    ordered = sorted(values)
    count = len(ordered)
    interval = None
    # The probability that at most `rank` values are below the true median.
    tail = 0.0
    for rank in range(count // 2):
        tail += math.comb(count, rank) / 2**count
        if 2 * tail > 1 - confidence:
            break
        interval = (ordered[rank], ordered[-1 - rank])
    return interval
