"""Runs the reduced model of a known defect, to see whether it still reproduces."""

from collections.abc import Sequence

from msgspec.structs import replace

from tvm_harness.core.case import Level
from tvm_harness.core.errors import UsageError
from tvm_harness.core.record import Record
from tvm_harness.failures.changes import worsening
from tvm_harness.failures.defects import SHUFFLED, Defect
from tvm_harness.failures.origin import Match, Origin, ReducedFailure, is_same_defect, origin_of
from tvm_harness.hunt.checker import GraphChecker, LevelResult
from tvm_harness.hunt.defect_folders import write_folder
from tvm_harness.hunt.jobs import GeneratedGraph, LoadGraph
from tvm_harness.hunt.records import FailurePattern
from tvm_harness.matrix.levels import levels_below
from tvm_harness.steps.variations import Variation
from tvm_harness.store.known_defects import KnownDefects
from tvm_harness.workers.worker import WorkerFailed


class KnownDefectRun(Record, frozen=True):
    defect: Defect
    generated: GeneratedGraph
    seen: LevelResult
    # As the key `plain` of the defect, under this TVM.
    is_plain: bool | None = None
    source: str | None = None

    @property
    def still_reproduces(self) -> bool:
        if (failure := self.seen.failure) is None:
            return False
        known = self.defect.reduced
        found = ReducedFailure.of(failure, known.operators, known.level, known.guilty_pass)
        return is_same_defect(known, found) and not worsening(None, self.defect.outputs, [failure])

    @property
    def pattern(self) -> FailurePattern:
        assert self.seen.failure is not None
        origin = origin_of(self.seen.failure, match=Match.SUBGRAPH)
        return _pattern_of(self.defect, origin, self.generated)


def _pattern_of(defect: Defect, origin: Origin, graph: GeneratedGraph) -> FailurePattern:
    needs_pass = defect.guilty_pass is not None
    return FailurePattern(defect.name, origin, defect.level, graph.features, needs_pass)


def level_for(defect: Defect, levels: Sequence[Level], shuffles_passes: bool) -> Level | None:
    """The level to run the defect at, or None if this hunt's levels cannot trigger it."""
    if defect.level == SHUFFLED:
        return (
            Level(SHUFFLED, tuple(step.call for step in defect.passes)) if shuffles_passes else None
        )
    levels = [*levels, *([Level(SHUFFLED, ())] if shuffles_passes else [])]
    reached = (each for level in levels for each in (level, *levels_below(level)))
    return next((level for level in reached if level.name == defect.level), None)


def assumed_pattern(checker: GraphChecker, known: KnownDefects, defect: Defect) -> FailurePattern:
    """The pattern that a rerun would give if the defect still reproduces. Nothing is built."""
    return _pattern_of(defect, defect.reduced.origin, _load_model(checker, known, defect))


def _load_model(checker: GraphChecker, known: KnownDefects, defect: Defect) -> GeneratedGraph:
    try:
        return checker.reference.call(LoadGraph(known.model_of(defect), checker.new_path()))
    except WorkerFailed as failed:
        raise UsageError(f"{failed}; restore it, or {known.how_to_forget(defect)}") from None


def rerun(
    checker: GraphChecker, known: KnownDefects, defect: Defect, level: Level
) -> KnownDefectRun:
    generated = _load_model(checker, known, defect)
    found = KnownDefectRun(defect, generated, checker.check(generated, [level])[0])
    if not found.still_reproduces:
        found = replace(found, seen=checker.check(generated, [level], optimised=[level.name])[0])
    if found.still_reproduces:
        reduced = Variation(checker.case_of(generated, level), found.seen.observation)
        report = write_folder(
            checker.session, defect, reduced, generated, found.seen.is_type_failure
        )
        return replace(found, is_plain=report.is_plain, source=report.source)
    return found
