"""Chooses how many runs make up a sample of each build, so that all samples are equally long.

On a busy machine, a short sample often fits in one time slice, while a long one always shares its
core. Samples of different lengths would exaggerate a difference by the factor of the load.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

# Short samples, so that most fit between two interruptions.
SHORTEST_SAMPLE = 0.002
# A sample of this length spans so many time slices that a longer one sees the same load.
_LONG_SAMPLE = 0.25
# Refilling the caches after another build's sample is a negligible part of a run that is this long.
_NO_WARM_UP_SECONDS = 0.02
_LENGTH_TOLERANCE, _MAX_STRETCH = 0.15, 4


@dataclass(frozen=True)
class Pace:
    warm_up_runs: int
    runs: int


def paces_for(seconds: Sequence[float], shortest: float = SHORTEST_SAMPLE) -> list[Pace]:
    """`seconds` has the time of one run of each build."""
    slowest = min(max(seconds), _LONG_SAMPLE)
    needs_warm_up = slowest < _NO_WARM_UP_SECONDS
    for stretch in range(1, _MAX_STRETCH + 1):
        length = slowest * max(math.ceil(shortest / slowest), stretch)
        runs = [max(round(length / each), 1) for each in seconds]
        errors = (abs(count * each / length - 1) for count, each in zip(runs, seconds, strict=True))
        if not needs_warm_up or max(errors) <= _LENGTH_TOLERANCE:
            break
    return [
        Pace(round(slowest / each) if needs_warm_up else 0, count)
        for count, each in zip(runs, seconds, strict=True)
    ]
