"""Takes one failure to its origin: a small graph, the lowest level, and the pass at fault."""

import math
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.checks.shapes import SHAPES
from tvm_harness.compare.origin import is_alike, origin_of
from tvm_harness.compare.outputs import judge_outputs
from tvm_harness.core.case import Level
from tvm_harness.core.hunt import Defect, Sign
from tvm_harness.core.record import Record
from tvm_harness.matrix.levels import levels_below
from tvm_harness.processes.worker import WorkerFailed
from tvm_harness.reference.graph_jobs import AskEvaluator, Drawn
from tvm_harness.steps.observation import Observation
from tvm_harness.tools.hunt.judging import Judge, OutOfTime, Seen
from tvm_harness.tools.hunt.lessons import Lessons
from tvm_harness.tools.hunt.shrinking import Shrunk, again, fails_like, shrink, with_any_rival
from tvm_harness.tools.triage.blame import Blame, find_blame
from tvm_harness.tools.triage.variations import Variation, raise_unless_judged, vary
from tvm_harness.wire import tensors

DISPUTED = "ONNX's reference evaluator disagrees with onnxruntime"
NOT_AGAIN = "`check` does not fail it in the same way"
HIDDEN = "a part of it, or a lower level, fails in another way"
SLIGHT = "its values are within the usual tolerance of their type"
LATE = "the time ran out while it was traced"
REASONS = (SLIGHT, DISPUTED, NOT_AGAIN, HIDDEN, LATE)


class Traced(Record, frozen=True):
    shrunk: Shrunk
    # The name of a defect that it is already known to be, or why it is not reported.
    cause: str = ""
    # Otherwise, what `check` and triage make of it.
    confirmed: Variation | None = None
    blame: Blame | None = None
    passing: Level | None = None

    def signs(self, cause: str) -> list[Sign]:
        shrunk, signs = self.shrunk, list[Sign]()
        for part, seen in (shrunk.as_drawn, (shrunk.drawn.features, shrunk.seen)):
            assert seen.failure is not None
            origin = origin_of(seen.failure).in_any_subgraph
            where = (shrunk.seen.level.name, part, bool(self.passing))
            signs.append(Sign(cause, origin.outcome, origin.signature, *where))
        return list(dict.fromkeys(signs))


def trace(judge: Judge, drawn: Drawn, seen: Seen, lessons: Lessons) -> Traced:
    assert seen.failure is not None
    if all(defect.outcome is not seen.failure.outcome for defect in lessons.defects):
        judge.deadline = math.inf  # it cannot be a known one, so the hunt must not end without it
    try:
        return _trace(judge, drawn, seen, lessons)
    except OutOfTime:
        return Traced(Shrunk(drawn, seen, (drawn.features, seen)), LATE)


def _trace(judge: Judge, drawn: Drawn, seen: Seen, lessons: Lessons) -> Traced:
    if seen.is_optimised:
        quick = again(judge, drawn, replace(seen, is_optimised=False))
        seen = quick if fails_like(quick, seen) else seen
    shrunk = shrink(judge, drawn, seen, [sign.part for sign in lessons.telling])
    traced = Traced(shrunk, HIDDEN) if shrunk.rival else _at_lowest_level(judge, shrunk)
    if traced.cause:
        return traced
    if cause := _known_without_blame(traced, lessons.defects):
        return replace(traced, cause=cause)
    if traced.passing is None:
        if (shrunk := with_any_rival(judge, traced.shrunk)).rival:
            return Traced(shrunk, HIDDEN)
        if _is_disputed(judge, shrunk):
            return replace(traced, cause=DISPUTED)
    return _blamed(judge, traced)


def _at_lowest_level(judge: Judge, shrunk: Shrunk) -> Traced:
    passing, is_numbered = None, shrunk.seen.level.name.isdigit()
    for level in levels_below(shrunk.seen.level):
        lower = again(judge, shrunk.drawn, shrunk.seen, level)
        if fails_like(lower, shrunk.seen):
            return Traced(replace(shrunk, seen=lower), passing=passing)
        if lower.failure is None:
            passing = level
        elif is_numbered or passing is None:
            # Level 3's defects say nothing of a pipeline that may not have its passes.
            return Traced(replace(shrunk, rival=(shrunk.drawn, lower)), HIDDEN)
    return Traced(shrunk, passing=passing)


def _known_without_blame(traced: Traced, defects: Sequence[Defect]) -> str:
    """Finding the pass at fault takes several builds."""
    seen, operators = traced.shrunk.seen, traced.shrunk.drawn.operators
    assert seen.failure is not None
    signature = origin_of(seen.failure).in_any_subgraph.signature
    for defect in defects:
        found = (seen.failure.outcome, operators, seen.level.name)
        is_sure = traced.passing is None or (signature and signature == defect.signature)
        if is_sure and found == (defect.outcome, defect.operators, defect.level):
            return defect.name
    return ""


def _is_disputed(judge: Judge, shrunk: Shrunk) -> bool:
    """Where ONNX's own two implementations differ, TVM may be the one that is right."""
    drawn, seen, output = shrunk.drawn, shrunk.seen, judge.new_path(".tensors")
    if seen.failure is None or not seen.failure.outcome.is_wrong_answer:
        return False
    try:
        if not judge.reference.call(AskEvaluator(Path(drawn.file), output)):
            return False
    except WorkerFailed:
        return False
    key, expected = judge.model_of(drawn, seen.level).key, drawn.beside(".expected.tensors")
    measure = cache(partial(judge.noise, drawn, key))
    return bool(judge_outputs(key, tensors.read(output), tensors.read(expected), measure).aspect)


def _blamed(judge: Judge, traced: Traced) -> Traced:
    judge.heed_deadline()
    session, seen = judge.session, traced.shrunk.seen
    case = judge.case_of(traced.shrunk.drawn, seen.level)
    if seen.is_of_types:
        with session.log_for(case) as log:
            confirmed = Variation(case, SHAPES.check(session, case, log))
    else:
        confirmed = vary(session, case)
    raise_unless_judged(confirmed.seen.failure)
    if (failure := confirmed.seen.failure) is None or not is_alike(failure, seen.failure):
        return replace(traced, cause=NOT_AGAIN)
    if not seen.is_of_types:
        level = traced.passing
        passing = Variation(replace(case, level=level), Observation()) if level else None
        blame = find_blame(session, confirmed, passing, lambda _: judge.heed_deadline())
    elif failure.pass_name:
        blame = Blame("pass", "the module is sound before it, and not after", failure.pass_name)
    else:
        blame = Blame("importer", "the module is unsound before any pass runs")
    return replace(traced, confirmed=confirmed, blame=blame)
