"""Simplifies a failing graph, and its generated level if it has one, while it still fails."""

import time
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.core.case import Level
from tvm_harness.core.record import Record
from tvm_harness.failures.defects import SHUFFLED
from tvm_harness.failures.origin import Match, is_same_failure
from tvm_harness.hunt.checker import GraphChecker, LevelResult
from tvm_harness.hunt.jobs import GeneratedGraph, Simplified, Simplify
from tvm_harness.hunt.pass_order import is_needed
from tvm_harness.hunt.records import Features, contains
from tvm_harness.workers.worker import WorkerFailed

# Only a hang or a slow device comes near this limit.
_MAX_SECONDS = 180
_MAX_SWEEPS = 3


class ShrunkGraph(Record, frozen=True):
    generated: GeneratedGraph
    seen: LevelResult
    # The smallest graph that still had its original operators and types.
    as_generated: tuple[Features, LevelResult]
    # A subgraph or a lower level that fails differently. That failure may be the real cause.
    other_failure: tuple[GeneratedGraph, LevelResult] | None = None


def check_again(
    checker: GraphChecker, generated: GeneratedGraph, like: LevelResult, level: Level | None = None
) -> LevelResult:
    """Check another graph or level, with the settings that showed the failure `like`."""
    checker.check_deadline()
    level = level or like.level
    (seen,) = checker.check(generated, [level], [level.name] if like.is_optimised else [], like)
    return seen


def fails_like(seen: LevelResult, other: LevelResult, is_swap: bool = False) -> bool:
    if seen.is_type_failure != other.is_type_failure:
        return False
    match = Match.OTHER_OPERATOR if is_swap else Match.SUBGRAPH
    return is_same_failure(seen.failure, other.failure, match)


def shrink(
    checker: GraphChecker, generated: GeneratedGraph, seen: LevelResult, known: Sequence[Features]
) -> ShrunkGraph:
    """It avoids creating any of the `known` patterns, which would fail for their own reasons."""
    deadline = time.monotonic() + _MAX_SECONDS
    avoided = [part for part in known if not contains(generated.features, part)]
    best = _with_fewer_passes(checker, ShrunkGraph(generated, seen, (generated.features, seen)))
    has_swapped = False
    # A rejected change may work after a later one succeeds, so earlier changes are tried again.
    tried, stale = set[str](), set[str]()
    for _ in range(_MAX_SWEEPS):
        while time.monotonic() < deadline:
            if (part := (simpler := _simpler(checker, best, tried)).generated) is None:
                break
            is_clear = simpler.is_swap or not any(contains(part.features, p) for p in avoided)
            if not is_clear:
                continue
            if fails_like(now := check_again(checker, part, best.seen), best.seen, simpler.is_swap):
                has_swapped |= simpler.is_swap
                best = ShrunkGraph(
                    part, now, best.as_generated if has_swapped else (part.features, now)
                )
                stale = set(tried)
            else:
                best = _noting_other_failure(best, part, now)
        tried, stale = tried - stale, set()
    return _with_fewer_passes(checker, best)


def with_other_failure(checker: GraphChecker, best: ShrunkGraph) -> ShrunkGraph:
    """Look for a subgraph that fails at a later stage. Shrinking stops too early to see those."""
    tried = set[str]()
    while len(best.generated.features) > 1 and best.other_failure is None:
        part = _simpler(checker, best, tried).generated
        if part is None or len(part.features) == len(best.generated.features):
            break
        (now,) = checker.check(part, [best.seen.level])
        best = _noting_other_failure(best, part, now)
    return best


def _simpler(checker: GraphChecker, best: ShrunkGraph, tried: set[str]) -> Simplified:
    """The next simpler graph. The changes that were considered are added to `tried`."""
    try:
        job = Simplify(Path(best.generated.file), frozenset(tried), checker.new_path())
        simpler = checker.reference.call(job)
    except WorkerFailed as failed:
        if failed.worker_error.how == "raised":
            raise
        return Simplified(())  # onnxruntime has crashed on a graph that is not valid
    tried.update(simpler.changes)
    return simpler


def _noting_other_failure(best: ShrunkGraph, part: GeneratedGraph, now: LevelResult) -> ShrunkGraph:
    is_other_failure = (
        now.failure and now.failure.outcome.is_defect and _is_part(part, best.generated)
    )
    return replace(best, other_failure=(part, now)) if is_other_failure else best


def _is_part(part: GeneratedGraph, whole: GeneratedGraph) -> bool:
    return len(part.features) < len(whole.features) and contains(whole.features, part.features)


def _with_fewer_passes(checker: GraphChecker, best: ShrunkGraph) -> ShrunkGraph:
    if best.seen.level.name != SHUFFLED:
        return best
    for place in reversed(range(len(best.seen.level.passes))):
        if is_needed((level := best.seen.level).passes[place], level):
            continue
        fewer = replace(level, passes=level.passes[:place] + level.passes[place + 1 :])
        if fails_like(now := check_again(checker, best.generated, best.seen, fewer), best.seen):
            best = replace(best, seen=now)
    return best
