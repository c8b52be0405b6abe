"""Runs the reduced model of a known defect, to see whether the defect stands."""

from collections.abc import Sequence

from tvm_harness.compare.origin import origin_of
from tvm_harness.core.case import Level
from tvm_harness.core.errors import UsageError
from tvm_harness.core.hunt import Defect, Sign
from tvm_harness.core.record import Record
from tvm_harness.matrix.levels import levels_below
from tvm_harness.processes.worker import WorkerFailed
from tvm_harness.reference.graph_jobs import Adopt, Drawn
from tvm_harness.steps.observation import Observation
from tvm_harness.store.defects import KnownDefects
from tvm_harness.tools.hunt.folders import write_folder
from tvm_harness.tools.hunt.judging import Judge, Seen
from tvm_harness.tools.hunt.shuffling import SHUFFLED
from tvm_harness.tools.triage.variations import Variation


class Rerun(Record, frozen=True):
    defect: Defect
    drawn: Drawn
    seen: Seen

    @property
    def stands(self) -> bool:
        """Its message may have changed with TVM's version."""
        return self.seen.failure is not None and self.seen.failure.outcome is self.defect.outcome

    @property
    def sign(self) -> Sign:
        assert self.seen.failure is not None
        defect, origin = self.defect, origin_of(self.seen.failure).in_any_subgraph
        where = (defect.level, self.drawn.features, defect.guilty_pass is not None)
        return Sign(defect.name, origin.outcome, origin.signature, *where)


def level_for(defect: Defect, levels: Sequence[Level], is_shuffling: bool) -> Level | None:
    """None if this hunt could not meet the defect."""
    if defect.level == SHUFFLED:
        return Level(SHUFFLED, defect.passes) if is_shuffling else None
    levels = [*levels, *[Level(SHUFFLED, ())] * is_shuffling]
    reached = (each for level in levels for each in (level, *levels_below(level)))
    return next((level for level in reached if level.name == defect.level), None)


def rerun(judge: Judge, known: KnownDefects, defect: Defect, level: Level) -> Rerun:
    try:
        drawn = judge.reference.call(Adopt(known.model_of(defect), judge.new_path()))
    except WorkerFailed as failed:
        raise UsageError(f"{failed}; restore it, or {known.how_to_forget(defect)}") from None
    found = Rerun(defect, drawn, *judge.judge(drawn, [level]))
    if not found.stands:
        found = Rerun(defect, drawn, *judge.judge(drawn, [level], optimised=[level.name]))
    if found.stands and (failure := found.seen.failure):
        seen = Observation((failure,), judge.model_of(drawn, level))
        reduced = Variation(judge.case_of(drawn, level), seen)
        write_folder(judge.session, defect, reduced, drawn, found.seen.is_of_types)
    return found
