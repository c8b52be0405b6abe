"""Divides a series into flat parts, by optimal partitioning.

That is the exact method which PELT only speeds up. The library `ruptures`
has it too, but gives every value the same weight, and does not support Python 3.14.
"""

import math

import numpy as np
from numpy.typing import NDArray


def running_sums(
    values: NDArray[np.float64], variances: NDArray[np.float64]
) -> list[NDArray[np.float64]]:
    """For each position: the sum of the weights before it, and that of the weighted values."""
    return [np.concatenate([[0], np.cumsum(each / variances)]) for each in (1, values)]


def change_points(values: NDArray[np.float64], variances: NDArray[np.float64]) -> list[int]:
    """Where each part but the first begins.

    It minimises the weighted squared error, plus Schwarz's penalty for each part.
    """
    count, centred = len(values), values - np.median(values)
    penalty = 2 * math.log(count)
    weights, sums = running_sums(centred, variances)
    # For each end: the least cost of the values before it, and where the last part then begins.
    # The sum of the squares is the same for every division, so it is left out.
    costs, starts = np.zeros(count + 1), np.zeros(count + 1, int)
    for end in range(1, count + 1):
        totals = costs[:end] - (sums[end] - sums[:end]) ** 2 / (weights[end] - weights[:end])
        starts[end] = totals.argmin()
        costs[end] = totals[starts[end]] + penalty
    found, end = [], count
    while end := int(starts[end]):
        found.append(end)
    return found[::-1]
