"""Makes a failing graph, and a level that was drawn for it, as simple as the failure allows."""

import time
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.compare.origin import is_alike, is_alike_in_any_operator
from tvm_harness.core.case import Level
from tvm_harness.core.hunt import Features, contains
from tvm_harness.core.record import Record
from tvm_harness.processes.worker import WorkerFailed
from tvm_harness.reference.graph_jobs import Drawn, Simpler, Simplify
from tvm_harness.tools.hunt.judging import Judge, Seen
from tvm_harness.tools.hunt.shuffling import SHUFFLED, is_needed

# Only a hang or a slow device comes near this.
_MOST_SECONDS = 180
_MOST_SWEEPS = 3


class Shrunk(Record, frozen=True):
    drawn: Drawn
    seen: Seen
    # The smallest graph that still had the operators and the types that were drawn.
    as_drawn: tuple[Features, Seen]
    # A part of it, or a lower level, that fails in another way, and may be all that is wrong.
    rival: tuple[Drawn, Seen] | None = None


def again(judge: Judge, drawn: Drawn, like: Seen, level: Level | None = None) -> Seen:
    """Another graph or level, judged in the way that showed this failure."""
    judge.heed_deadline()
    level = level or like.level
    (seen,) = judge.judge(drawn, [level], [level.name] * like.is_optimised, like)
    return seen


def fails_like(seen: Seen, other: Seen, is_swap: bool = False) -> bool:
    alike = is_alike_in_any_operator if is_swap else is_alike
    return seen.is_of_types == other.is_of_types and alike(seen.failure, other.failure)


def shrink(judge: Judge, drawn: Drawn, seen: Seen, known: Sequence[Features]) -> Shrunk:
    """It keeps clear of the `known` parts, which would make it fail for their own reasons."""
    deadline = time.monotonic() + _MOST_SECONDS
    avoided = [part for part in known if not contains(drawn.features, part)]
    best = _with_fewer_passes(judge, Shrunk(drawn, seen, (drawn.features, seen)))
    has_swapped = False
    # A change that failed may work after a later one, so those before the last gain come again.
    tried, stale = set[str](), set[str]()
    for _ in range(_MOST_SWEEPS):
        while time.monotonic() < deadline:
            if (part := (simpler := _simpler(judge, best, tried)).drawn) is None:
                break
            is_clear = simpler.is_swap or not any(contains(part.features, p) for p in avoided)
            if not is_clear:
                continue
            if fails_like(now := again(judge, part, best.seen), best.seen, simpler.is_swap):
                has_swapped |= simpler.is_swap
                best = Shrunk(part, now, best.as_drawn if has_swapped else (part.features, now))
                stale = set(tried)
            else:
                best = _noting_rival(best, part, now)
        tried, stale = tried - stale, set()
    return _with_fewer_passes(judge, best)


def with_any_rival(judge: Judge, best: Shrunk) -> Shrunk:
    """Shrinking stops each part at the failure's stage, and so misses one that fails later."""
    tried = set[str]()
    while len(best.drawn.features) > 1 and best.rival is None:
        part = _simpler(judge, best, tried).drawn
        if part is None or len(part.features) == len(best.drawn.features):
            break
        (now,) = judge.judge(part, [best.seen.level])
        best = _noting_rival(best, part, now)
    return best


def _simpler(judge: Judge, best: Shrunk, tried: set[str]) -> Simpler:
    """It adds to `tried`."""
    try:
        job = Simplify(Path(best.drawn.file), frozenset(tried), judge.new_path())
        simpler = judge.reference.call(job)
    except WorkerFailed as failed:
        if failed.ending.how == "raised":
            raise
        return Simpler(())  # onnxruntime has crashed on a graph that is not valid
    tried.update(simpler.changes)
    return simpler


def _noting_rival(best: Shrunk, part: Drawn, now: Seen) -> Shrunk:
    is_rival = now.failure and now.failure.outcome.is_defect and _is_part(part, best.drawn)
    return replace(best, rival=(part, now)) if is_rival else best


def _is_part(part: Drawn, whole: Drawn) -> bool:
    return len(part.features) < len(whole.features) and contains(whole.features, part.features)


def _with_fewer_passes(judge: Judge, best: Shrunk) -> Shrunk:
    if best.seen.level.name != SHUFFLED:
        return best
    for place in reversed(range(len(best.seen.level.passes))):
        if is_needed((level := best.seen.level).passes[place], level):
            continue
        fewer = replace(level, passes=level.passes[:place] + level.passes[place + 1 :])
        if fails_like(now := again(judge, best.drawn, best.seen, fewer), best.seen):
            best = replace(best, seen=now)
    return best
