"""Finds the pass that makes one level slower than another, by leaving passes out of both."""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from tvm_harness.core.case import Level
from tvm_harness.core.measurement import Ratio
from tvm_harness.core.record import Record
from tvm_harness.matrix.levels import without
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import Variation, vary
from tvm_harness.timing.ratios import interval_of
from tvm_harness.timing.rounds import time_side_by_side
from tvm_harness.timing.sampling import RoundLimits
from tvm_harness.triage.blame import suspected_passes
from tvm_harness.workers.threads import in_batches

# A pass is blamed if it explains most of the extra time. The search ends at one that explains all.
MOST, _ALL = 0.5, 0.8
_TRIAL_SECONDS, _TRIAL_ROUNDS = 0.5, 10


class SlowPass(Record, frozen=True):
    name: str
    # Whether the slow level is slow for lack of it. Otherwise the slow level runs it.
    is_missing: bool
    # The share of the extra time that it explains.
    share: float
    # The level without it: the fast one if it is missing, or else the slow one.
    level: Level


def find_slow_pass(
    session: Session, slow: Variation, fast: Variation, say: Callable[[str], None]
) -> SlowPass | None:
    def without_it(suspect: tuple[str, bool]) -> Variation:
        case = fast.case if suspect[1] else slow.case
        return vary(session, replace(case, level=without(case.level, suspect[0])))

    found = list[SlowPass]()
    for (name, is_missing), trial in in_batches(
        without_it, _suspects(slow, fast), session.config.at_once
    ):
        level = (fast if is_missing else slow).case.level.name
        if not trial.passed:
            say(f"{level} without {name}: {trial.seen.outcome}")
            continue
        share = explained_share(session, slow, fast, trial, is_missing)
        say(f"{level} without {name}: it explains {share:.0%} of the extra time")
        found.append(SlowPass(name, is_missing, share, trial.case.level))
        if share >= _ALL:
            break
    best = max(found, key=lambda each: each.share, default=None)
    return best if best and best.share >= MOST else None


def explained_share(
    session: Session, slow: Variation, fast: Variation, trial: Variation, is_missing: bool
) -> float:
    """How far the trial moved from its own level's time to the other's, if it surely moved."""
    start, end = (fast, slow) if is_missing else (slow, fast)
    if _program(trial) in (_program(start), _program(end)):
        return float(_program(trial) == _program(end))
    samples = time_briefly(session, [start, end, trial])
    whole, moved = (interval_of(each, samples[0]) for each in samples[1:])
    if not (_is_change(whole) and _is_change(moved)):
        return 0.0
    return min(max((moved.value - 1) / (whole.value - 1), 0.0), 1.0)


def time_briefly(session: Session, variations: Sequence[Variation]) -> list[list[float]]:
    case, model = variations[0].case, variations[0].model
    libraries = [each.seen.build.library for each in variations if each.seen.build]
    budget = session.config.project.settings.latency.budget
    limits = RoundLimits(_TRIAL_SECONDS, min_rounds=_TRIAL_ROUNDS, most_seconds=budget)
    with session.log_for(case) as log:
        return time_side_by_side(session, case, model, libraries, log, limits)[1]


def _suspects(slow: Variation, fast: Variation) -> Iterator[tuple[str, bool]]:
    """Passes that only one level has come first. Then the others of the slow level."""
    ours = suspected_passes(slow, fast)
    theirs = suspected_passes(fast, slow)
    yield from ((name, False) for name in ours if name not in fast.seen.changed_by)
    yield from ((name, True) for name in theirs if name not in slow.seen.changed_by)
    yield from ((name, False) for name in ours if name in fast.seen.changed_by)


def _program(variation: Variation) -> str | None:
    return variation.seen.build.info.program if variation.seen.build else None


def _is_change(ratio: Ratio) -> bool:
    return ratio.difference(threshold=0) in ("slower", "faster")
