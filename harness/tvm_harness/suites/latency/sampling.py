"""Takes timing samples on a lease, within a time budget."""

import math
import random
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from tvm_harness.compare.ratios import CHECKPOINTS
from tvm_harness.core.measurement import Ratio, Verdict
from tvm_harness.core.record import Record
from tvm_harness.devices.lease import Lease

# Short samples, so that most fit between two interruptions.
_SAMPLE_SECONDS = 0.002
_WARM_UP_SECONDS, _ALONE_SECONDS = 0.05, 3.0
_MIN_SAMPLES, _MAX_ALONE, _MAX_ROUNDS = 3, 40, 160
# A smaller number of pairs can agree by chance, so a fast model always gets at least this many.
_ENOUGH_PAIRS, _QUICK_SECONDS = 40, 2.0

# Takes the new build's samples, the old build's, and whether these are the last samples.
VerdictOf = Callable[[list[float], list[float], bool], tuple[Verdict, Ratio]]


class Samples(Record, frozen=True):
    new: list[float]
    runs: int
    old: list[float] = []
    verdict: Verdict | None = None
    ratio: Ratio | None = None
    # A slowdown that an earlier try showed, and this one did not confirm.
    unconfirmed: Ratio | None = None


class Timer:
    """One build, loaded and warm."""

    def __init__(self, lease: Lease, name: str, library: Path, inputs: Path) -> None:
        self._lease, self._name = lease, name
        lease.load(name, library)
        lease.bind_inputs(name, inputs)
        self.seconds = self.sample(1)[0]
        if self.seconds < _WARM_UP_SECONDS:
            self.seconds = min(self.sample(math.ceil(_WARM_UP_SECONDS / 5 / self.seconds), 5))
        self.runs = math.ceil(_SAMPLE_SECONDS / self.seconds)

    def sample(self, runs: int, count: int = 1) -> list[float]:
        taken = self._lease.sample(self._name, runs, count)
        return [max(float(f"{seconds:.5g}"), 1e-9) for seconds in taken]


def sample_alone(timer: Timer, budget: float) -> Samples:
    fitting = int(min(budget, _ALONE_SECONDS) / (timer.seconds * timer.runs))
    return Samples(
        timer.sample(timer.runs, min(max(fitting, _MIN_SAMPLES), _MAX_ALONE)), timer.runs
    )


def sample_in_rounds(timers: Sequence[Timer], budget: float) -> list[list[float]]:
    """Take one sample of each build per round, in a random order."""
    started, taken = time.monotonic(), {timer: list[float]() for timer in timers}
    for count in range(1, _MAX_ROUNDS + 1):
        for timer in random.sample(timers, len(timers)):
            taken[timer] += timer.sample(timer.runs)
        allowed = min(budget, _ALONE_SECONDS) if count >= _ENOUGH_PAIRS else budget
        if count >= _MIN_SAMPLES and time.monotonic() - started > allowed:
            break
    return list(taken.values())


def sample_in_pairs(
    new: Timer, old: Timer, verdict_of: VerdictOf, budget: float, most: float
) -> Samples:
    """Sample until there is a verdict.

    A slow model may take `most` seconds for its first ten pairs.
    """
    started, taken = time.monotonic(), {new: list[float](), old: list[float]()}
    while True:
        for timer in random.sample([new, old], 2):
            taken[timer] += timer.sample(new.runs)
        count, spent = len(taken[new]), time.monotonic() - started
        allowed = budget if count >= CHECKPOINTS[1] else most
        is_last = count == CHECKPOINTS[-1] or (
            count >= _MIN_SAMPLES and spent * (1 + 1 / count) > allowed
        )
        if is_last or (count in CHECKPOINTS and (count >= _ENOUGH_PAIRS or spent > _QUICK_SECONDS)):
            verdict, ratio = verdict_of(taken[new], taken[old], is_last)
            if is_last or verdict is not Verdict.INCONCLUSIVE:
                return Samples(taken[new], new.runs, taken[old], verdict, ratio)
