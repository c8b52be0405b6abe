"""Takes one failure to its origin: a small graph, the lowest level, and the pass at fault."""

import math
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.compare.outputs import judge_outputs
from tvm_harness.core.case import Level
from tvm_harness.core.hunt import Defect, FailurePattern
from tvm_harness.core.record import Record
from tvm_harness.failures.origin import is_alike, origin_of
from tvm_harness.hunt.checker import GraphChecker, LevelResult, OutOfTime
from tvm_harness.hunt.feedback import Feedback
from tvm_harness.hunt.jobs import AskEvaluator, GeneratedGraph
from tvm_harness.hunt.shrinking import ShrunkGraph, again, fails_like, shrink, with_other_failure
from tvm_harness.matrix.levels import levels_below
from tvm_harness.steps.observation import Observation
from tvm_harness.suites.shapes import SHAPES
from tvm_harness.triage.blame import Blame, find_blame
from tvm_harness.triage.variations import Variation, raise_unless_judged, vary
from tvm_harness.wire import tensors
from tvm_harness.workers.worker import WorkerFailed

DISPUTED = "ONNX's reference evaluator disagrees with onnxruntime"
NOT_REPRODUCED = "`check` does not fail it in the same way"
HIDDEN = "a part of it, or a lower level, fails in another way"
WITHIN_TOLERANCE = "its values are within the usual tolerance of their type"
OUT_OF_TIME = "the time ran out while it was traced"
REASONS = (WITHIN_TOLERANCE, DISPUTED, NOT_REPRODUCED, HIDDEN, OUT_OF_TIME)


class TracedFailure(Record, frozen=True):
    shrunk: ShrunkGraph
    # The name of a defect that it is already known to be, or why it is not reported.
    cause: str = ""
    # Otherwise, what `check` and triage make of it.
    confirmed: Variation | None = None
    blame: Blame | None = None
    passing: Level | None = None

    def patterns(self, cause: str) -> list[FailurePattern]:
        shrunk, patterns = self.shrunk, list[FailurePattern]()
        for part, seen in (shrunk.as_generated, (shrunk.generated.features, shrunk.seen)):
            assert seen.failure is not None
            origin = origin_of(seen.failure).in_any_subgraph
            where = (shrunk.seen.level.name, part, bool(self.passing))
            patterns.append(FailurePattern(cause, origin.outcome, origin.signature, *where))
        return list(dict.fromkeys(patterns))


def trace(
    checker: GraphChecker, generated: GeneratedGraph, seen: LevelResult, feedback: Feedback
) -> TracedFailure:
    assert seen.failure is not None
    if all(defect.outcome is not seen.failure.outcome for defect in feedback.defects):
        checker.deadline = math.inf  # it cannot be a known one, so the hunt must not end without it
    try:
        return _trace(checker, generated, seen, feedback)
    except OutOfTime:
        return TracedFailure(ShrunkGraph(generated, seen, (generated.features, seen)), OUT_OF_TIME)


def _trace(
    checker: GraphChecker, generated: GeneratedGraph, seen: LevelResult, feedback: Feedback
) -> TracedFailure:
    if seen.is_optimised:
        quick = again(checker, generated, replace(seen, is_optimised=False))
        seen = quick if fails_like(quick, seen) else seen
    shrunk = shrink(checker, generated, seen, [pattern.part for pattern in feedback.reliable])
    traced = (
        TracedFailure(shrunk, HIDDEN) if shrunk.other_failure else _at_lowest_level(checker, shrunk)
    )
    if traced.cause:
        return traced
    if cause := _known_without_blame(traced, feedback.defects):
        return replace(traced, cause=cause)
    if traced.passing is None:
        if (shrunk := with_other_failure(checker, traced.shrunk)).other_failure:
            return TracedFailure(shrunk, HIDDEN)
        if _is_disputed(checker, shrunk):
            return replace(traced, cause=DISPUTED)
    return _blamed(checker, traced)


def _at_lowest_level(checker: GraphChecker, shrunk: ShrunkGraph) -> TracedFailure:
    passing, is_numbered = None, shrunk.seen.level.name.isdigit()
    for level in levels_below(shrunk.seen.level):
        lower = again(checker, shrunk.generated, shrunk.seen, level)
        if fails_like(lower, shrunk.seen):
            return TracedFailure(replace(shrunk, seen=lower), passing=passing)
        if lower.failure is None:
            passing = level
        elif is_numbered or passing is None:
            # Level 3's defects say nothing of a pipeline that may not have its passes.
            return TracedFailure(replace(shrunk, other_failure=(shrunk.generated, lower)), HIDDEN)
    return TracedFailure(shrunk, passing=passing)


def _known_without_blame(traced: TracedFailure, defects: Sequence[Defect]) -> str:
    """Finding the pass at fault takes several builds."""
    seen, operators = traced.shrunk.seen, traced.shrunk.generated.operators
    assert seen.failure is not None
    signature = origin_of(seen.failure).in_any_subgraph.signature
    for defect in defects:
        found = (seen.failure.outcome, operators, seen.level.name)
        is_sure = traced.passing is None or (signature and signature == defect.signature)
        if is_sure and found == (defect.outcome, defect.operators, defect.level):
            return defect.name
    return ""


def _is_disputed(checker: GraphChecker, shrunk: ShrunkGraph) -> bool:
    """Where ONNX's own two implementations differ, TVM may be the one that is right."""
    generated, seen, output = shrunk.generated, shrunk.seen, checker.new_path(".tensors")
    if seen.failure is None or not seen.failure.outcome.is_wrong_answer:
        return False
    try:
        if not checker.reference.call(AskEvaluator(Path(generated.file), output)):
            return False
    except WorkerFailed:
        return False
    criteria, expected = (
        checker.model_of(generated, seen.level).criteria,
        generated.beside(".expected.tensors"),
    )
    measure = cache(partial(checker.noise, generated, criteria))
    return bool(
        judge_outputs(criteria, tensors.read(output), tensors.read(expected), measure).aspect
    )


def _blamed(checker: GraphChecker, traced: TracedFailure) -> TracedFailure:
    checker.check_deadline()
    session, seen = checker.session, traced.shrunk.seen
    case = checker.case_of(traced.shrunk.generated, seen.level)
    if seen.is_type_failure:
        with session.log_for(case) as log:
            confirmed = Variation(case, SHAPES.check(session, case, log))
    else:
        confirmed = vary(session, case)
    raise_unless_judged(confirmed.seen.failure)
    if (failure := confirmed.seen.failure) is None or not is_alike(failure, seen.failure):
        return replace(traced, cause=NOT_REPRODUCED)
    if not seen.is_type_failure:
        level = traced.passing
        passing = Variation(replace(case, level=level), Observation()) if level else None
        blame = find_blame(session, confirmed, passing, lambda _: checker.check_deadline())
    elif failure.pass_name:
        blame = Blame("pass", "the module is sound before it, and not after", failure.pass_name)
    else:
        blame = Blame("importer", "the module is unsound before any pass runs")
    return replace(traced, confirmed=confirmed, blame=blame)
