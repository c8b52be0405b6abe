"""The one rule for whether a build is slower than another. Standalone scripts embed it too.

It takes the confidence interval of the ratio of their times. Every answer needs the whole interval.
"""

from typing import Literal

Difference = Literal["slower", "faster", "tie", "undecided"]


def difference_of(low: float, high: float, threshold: float) -> Difference:
    limit = 1 + threshold
    if low > limit:
        return "slower"
    if high < 1 / limit:
        return "faster"
    if low > 1 / limit and is_no_slower(high, threshold):
        return "tie"
    return "undecided"


def is_no_slower(high: float, threshold: float) -> bool:
    """It may be a tie or faster. That is enough for a check that looks only for slowdowns."""
    return high < 1 + threshold
