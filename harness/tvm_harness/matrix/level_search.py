"""Finds the lowest optimisation level that shows a failure."""

from collections.abc import Callable
from enum import Enum, auto

from tvm_harness.core.case import Level
from tvm_harness.core.record import Record
from tvm_harness.matrix.levels import levels_below


class AtLevel(Enum):
    """What happens at a lower level."""

    PASSES = auto()
    SAME_FAILURE = auto()
    OTHER_FAILURE = auto()


class LevelBoundary(Record, frozen=True):
    # The lowest level with a relevant failure. It is the original level if no lower one has any.
    failing: Level
    # The highest level below that one which passes.
    passing: Level | None
    # Lower levels whose failures are unrelated.
    ignored: tuple[Level, ...]


def find_boundary(level: Level, try_level: Callable[[Level], AtLevel]) -> LevelBoundary:
    """Try the levels below `level`, lowest first, until one fails.

    A numbered level runs all the passes of those below it, so any failure there is relevant.
    A named pipeline may not run them, so only the same failure is relevant to it.
    """
    passing = None
    ignored = list[Level]()
    for lower in levels_below(level):
        result = try_level(lower)
        if result is AtLevel.PASSES:
            passing = lower
        elif result is AtLevel.SAME_FAILURE or level.name.isdigit():
            return LevelBoundary(lower, passing, tuple(ignored))
        else:
            ignored.append(lower)
    return LevelBoundary(level, passing, tuple(ignored))


def at_level(has_passed: bool, is_same_failure: bool) -> AtLevel:
    if has_passed:
        return AtLevel.PASSES
    return AtLevel.SAME_FAILURE if is_same_failure else AtLevel.OTHER_FAILURE
