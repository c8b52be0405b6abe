"""Takes timing samples on a lease, within a time budget."""

import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from tvm_harness.core.measurement import Ratio, Verdict
from tvm_harness.core.record import Record
from tvm_harness.timing.pacing import SHORTEST_SAMPLE, Pace, paces_for
from tvm_harness.timing.ratios import CHECKPOINTS

_ALONE_SECONDS = 3.0
_MIN_SAMPLES, _MAX_ALONE = 3, 40
_ENOUGH_ROUNDS, _MAX_ROUNDS = 40, 160
# Beyond this many runs in a round, several runs are timed together.
_MAX_TIMES_IN_A_ROUND = 5000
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
    # How long the pairs took, with their warm-ups.
    spent_seconds: float = 0.0


class Rounds(Record, frozen=True):
    """The time of each run of one build, round by round."""

    times: list[list[float]]

    @property
    def means(self) -> list[float]:
        """The rounds are equally long for all builds, so load cancels in the ratios of these."""
        return list(map(statistics.fmean, self.times))

    @property
    def medians(self) -> list[float]:
        return list(map(statistics.median, self.times))

    @property
    def runs(self) -> list[float]:
        return [seconds for times in self.times for seconds in times]


class Sampler(Protocol):
    # Roughly how long one run takes.
    seconds: float

    def sample(self, pace: Pace, count: int = 1) -> list[float]:
        """Each of the `count` samples is the mean of `pace.runs` runs."""
        ...


class RoundLimits(Record, frozen=True):
    budget: float
    # The rounds that are taken even if they exceed the budget, but not `most_seconds`.
    min_rounds: int = _MIN_SAMPLES
    most_seconds: float = math.inf
    # It stops early only if each build has had this many runs.
    enough_runs: int = 0
    shortest_sample: float = SHORTEST_SAMPLE


def sample_alone(timer: Sampler, budget: float) -> Samples:
    (pace,) = paces_for([timer.seconds])
    fitting = int(min(budget, _ALONE_SECONDS) / (timer.seconds * pace.runs))
    return Samples(timer.sample(pace, min(max(fitting, _MIN_SAMPLES), _MAX_ALONE)), pace.runs)


def sample_in_rounds(timers: Sequence[Sampler], limits: RoundLimits) -> list[Rounds]:
    """Give each build one turn in each round, in a random order."""
    paces = paces_for([timer.seconds for timer in timers], limits.shortest_sample)
    started = time.monotonic()
    taken = [Rounds([]) for _ in timers]
    turns = list(zip(timers, paces, taken, strict=True))
    fewest_runs = min(pace.runs for pace in paces)
    for count in range(1, _MAX_ROUNDS + 1):
        for timer, pace, rounds in random.sample(turns, len(turns)):
            together = math.ceil(pace.runs / _MAX_TIMES_IN_A_ROUND)
            each_run = Pace(pace.warm_up_runs, together)
            rounds.times.append(timer.sample(each_run, pace.runs // together))
        spent = time.monotonic() - started
        allowed = limits.most_seconds if count < limits.min_rounds else limits.budget
        if count >= _MIN_SAMPLES and spent * (1 + 1 / count) > allowed:
            break
        is_enough = count >= _ENOUGH_ROUNDS and count * fewest_runs >= limits.enough_runs
        if is_enough and spent > _ALONE_SECONDS:
            break
    return taken


def sample_in_pairs(
    new: Sampler, old: Sampler, verdict_of: VerdictOf, budget: float, most: float
) -> Samples:
    """Sample until there is a verdict.

    A slow model may take `most` seconds for its first ten pairs.
    """
    started = time.monotonic()
    taken = {new: list[float](), old: list[float]()}
    paces = dict(zip((new, old), paces_for([new.seconds, old.seconds]), strict=True))
    while True:
        for timer in random.sample([new, old], 2):
            taken[timer] += timer.sample(paces[timer])
        count = len(taken[new])
        spent = time.monotonic() - started
        allowed = budget if count >= CHECKPOINTS[1] else most
        is_last = count == CHECKPOINTS[-1] or (
            count >= _MIN_SAMPLES and spent * (1 + 1 / count) > allowed
        )
        if is_last or (count in CHECKPOINTS and (count >= _ENOUGH_PAIRS or spent > _QUICK_SECONDS)):
            verdict, ratio = verdict_of(taken[new], taken[old], is_last)
            if is_last or verdict is not Verdict.INCONCLUSIVE:
                runs = paces[new].runs
                return Samples(taken[new], runs, taken[old], verdict, ratio, spent_seconds=spent)
