"""Makes a failing graph, and a level that was drawn for it, as simple as the failure allows."""

import time
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.core.case import Level
from tvm_harness.core.record import Record
from tvm_harness.failures.origin import Match, is_same_failure
from tvm_harness.hunt.checker import GraphChecker, LevelResult
from tvm_harness.hunt.jobs import GeneratedGraph, Simplified, Simplify
from tvm_harness.hunt.pass_order import SHUFFLED, is_needed
from tvm_harness.hunt.records import Features, contains
from tvm_harness.workers.worker import WorkerFailed

# Only a hang or a slow device comes near this.
_MAX_SECONDS = 180
_MAX_SWEEPS = 3


class ShrunkGraph(Record, frozen=True):
    generated: GeneratedGraph
    seen: LevelResult
    # The smallest graph that still had the operators and the types that were drawn.
    as_generated: tuple[Features, LevelResult]
    # A part of it, or a lower level, that fails in another way, and may be all that is wrong.
    other_failure: tuple[GeneratedGraph, LevelResult] | None = None


def check_again(
    checker: GraphChecker, generated: GeneratedGraph, like: LevelResult, level: Level | None = None
) -> LevelResult:
    """Another graph or level, judged in the way that showed this failure."""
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
    """It keeps clear of the `known` parts, which would make it fail for their own reasons."""
    deadline = time.monotonic() + _MAX_SECONDS
    avoided = [part for part in known if not contains(generated.features, part)]
    best = _with_fewer_passes(checker, ShrunkGraph(generated, seen, (generated.features, seen)))
    has_swapped = False
    # A change that failed may work after a later one, so those before the last gain come again.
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
    """Shrinking stops each part at the failure's stage, and so misses one that fails later."""
    tried = set[str]()
    while len(best.generated.features) > 1 and best.other_failure is None:
        part = _simpler(checker, best, tried).generated
        if part is None or len(part.features) == len(best.generated.features):
            break
        (now,) = checker.check(part, [best.seen.level])
        best = _noting_other_failure(best, part, now)
    return best


def _simpler(checker: GraphChecker, best: ShrunkGraph, tried: set[str]) -> Simplified:
    """It adds to `tried`."""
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
