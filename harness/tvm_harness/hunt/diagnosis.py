"""Diagnoses one failure: finds a small graph, the lowest level, and the pass at fault."""

import math

from msgspec.structs import replace

from tvm_harness.core.case import Level
from tvm_harness.core.record import Record
from tvm_harness.failures.origin import (
    Match,
    ReducedFailure,
    is_same_before_blame,
    is_same_failure,
    origin_of,
)
from tvm_harness.hunt.checker import GraphChecker, LevelResult, OutOfTime
from tvm_harness.hunt.feedback import Feedback
from tvm_harness.hunt.jobs import GeneratedGraph
from tvm_harness.hunt.pass_edits import PassEdit, edit_by
from tvm_harness.hunt.records import FailurePattern
from tvm_harness.hunt.shrinking import (
    ShrunkGraph,
    check_again,
    fails_like,
    shrink,
    with_other_failure,
)
from tvm_harness.matrix.level_search import AtLevel, at_level, find_boundary
from tvm_harness.steps.observation import Observation
from tvm_harness.steps.variations import Variation, raise_unless_judged, vary
from tvm_harness.suites.shapes import SHAPES
from tvm_harness.triage.blame import Blame, find_blame

DISPUTED = "ONNX's reference evaluator disagrees with onnxruntime"
NOT_REPRODUCED = "`check` does not fail it in the same way"
HIDDEN = "a part of it, or a lower level, fails in another way"
WITHIN_TOLERANCE = "its values are within the usual tolerance of their type"
OUT_OF_TIME = "the time ran out while it was traced"
REASONS = (WITHIN_TOLERANCE, DISPUTED, NOT_REPRODUCED, HIDDEN, OUT_OF_TIME)


class TracedFailure(Record, frozen=True):
    shrunk: ShrunkGraph
    # The name of the known defect that it is, or the reason why it is not reported.
    cause: str = ""
    # Otherwise, the results of `check` and of triage.
    confirmed: Variation | None = None
    blame: Blame | None = None
    passing: Level | None = None
    rewrite: PassEdit = PassEdit()

    def patterns(self, cause: str) -> list[FailurePattern]:
        shrunk, patterns = self.shrunk, list[FailurePattern]()
        level, needs_pass = shrunk.seen.level.name, self.passing is not None
        for part, seen in (shrunk.as_generated, (shrunk.generated.features, shrunk.seen)):
            assert seen.failure is not None
            origin = origin_of(seen.failure, match=Match.SUBGRAPH)
            patterns.append(FailurePattern(cause, origin, level, part, needs_pass))
        return list(dict.fromkeys(patterns))


def trace(
    checker: GraphChecker, generated: GeneratedGraph, seen: LevelResult, feedback: Feedback
) -> TracedFailure:
    assert seen.failure is not None
    if all(defect.outcome is not seen.failure.outcome for defect in feedback.defects):
        # It must be a new defect, so diagnose it however long that takes.
        checker.deadline = math.inf
    try:
        return _trace(checker, generated, seen, feedback)
    except OutOfTime:
        return TracedFailure(ShrunkGraph(generated, seen, (generated.features, seen)), OUT_OF_TIME)


def _trace(
    checker: GraphChecker, generated: GeneratedGraph, seen: LevelResult, feedback: Feedback
) -> TracedFailure:
    if seen.is_optimised:
        quick = check_again(checker, generated, replace(seen, is_optimised=False))
        seen = quick if fails_like(quick, seen) else seen
    shrunk = shrink(checker, generated, seen, [pattern.part for pattern in feedback.reliable])
    traced = (
        TracedFailure(shrunk, HIDDEN) if shrunk.other_failure else _at_lowest_level(checker, shrunk)
    )
    if traced.cause:
        return traced
    if cause := _known_without_blame(traced, feedback):
        return replace(traced, cause=cause)
    if traced.passing is None:
        if (shrunk := with_other_failure(checker, traced.shrunk)).other_failure:
            return TracedFailure(shrunk, HIDDEN)
        if _is_disputed(checker, shrunk):
            return replace(traced, cause=DISPUTED)
    return _blamed(checker, traced)


def _at_lowest_level(checker: GraphChecker, shrunk: ShrunkGraph) -> TracedFailure:
    results = {shrunk.seen.level.name: shrunk.seen}

    def try_level(level: Level) -> AtLevel:
        result = results[level.name] = check_again(checker, shrunk.generated, shrunk.seen, level)
        return at_level(result.failure is None, fails_like(result, shrunk.seen))

    boundary = find_boundary(shrunk.seen.level, try_level)
    # If no level passes, nothing shows that the graph is sound apart from this failure.
    is_masked = boundary.passing is None and boundary.ignored
    lowest = results[(boundary.ignored[0] if is_masked else boundary.failing).name]
    if not fails_like(lowest, shrunk.seen):
        return TracedFailure(replace(shrunk, other_failure=(shrunk.generated, lowest)), HIDDEN)
    return TracedFailure(replace(shrunk, seen=lowest), passing=boundary.passing)


def _known_without_blame(traced: TracedFailure, feedback: Feedback) -> str:
    """The name of the defect, if it can be recognised without the builds that blame needs."""
    seen, needs_pass = traced.shrunk.seen, traced.passing is not None
    assert seen.failure is not None
    found = ReducedFailure.of(seen.failure, traced.shrunk.generated.operators, seen.level.name)
    defects = feedback.possible_defects(seen.failure.outcome, traced.shrunk.generated.features)
    return next((d.name for d in defects if is_same_before_blame(d.reduced, found, needs_pass)), "")


def _is_disputed(checker: GraphChecker, shrunk: ShrunkGraph) -> bool:
    """If ONNX's two implementations disagree, TVM may be the one that is correct."""
    failure = shrunk.seen.failure
    is_mismatch = failure is not None and failure.outcome.is_wrong_answer
    return is_mismatch and checker.is_disputed(shrunk.generated, shrunk.seen.level)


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
    if (failure := confirmed.seen.failure) is None or not is_same_failure(
        failure, seen.failure, Match.SUBGRAPH
    ):
        return replace(traced, cause=NOT_REPRODUCED)
    if not seen.is_type_failure:
        level = traced.passing
        passing = Variation(replace(case, level=level), Observation()) if level else None
        blame = find_blame(session, confirmed, passing, lambda _: checker.check_deadline())
    elif failure.pass_name:
        blame = Blame(
            "pass", "the module is valid before it, and invalid after it", failure.pass_name
        )
    else:
        blame = Blame("importer", "the module is invalid before any pass runs")
    guilty = blame.guilty_pass
    rewrite = edit_by(session, case, guilty, failure) if guilty else PassEdit()
    return replace(traced, confirmed=confirmed, blame=blame, rewrite=rewrite)
