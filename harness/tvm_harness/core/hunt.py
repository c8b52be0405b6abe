"""What a hunt found, and how it recognises a defect in a graph."""

from collections.abc import Iterable

from tvm_harness.core.record import Record
from tvm_harness.core.result import Outcome


class ReportedDefect(Record, frozen=True, kw_only=True):
    """A defect that stood in a hunt."""

    name: str
    known: bool
    outcome: Outcome
    fault: str
    guilty_pass: str | None
    operators: tuple[str, ...]
    nodes: int
    message: str
    level: str
    seed: int
    graph: int
    # How many graphs of this hunt met it.
    met: int = 0
    folder: str
    reduced_model: str
    reproducer: str


class OperatorCounts(Record, frozen=True):
    """In how many graphs an operator was, and in how many of them it was run and compared."""

    drawn: int
    run: int


class Hunt(Record, frozen=True, kw_only=True):
    """A hunt on one target and device."""

    place: str
    seed: int
    shard: str | None = None
    graphs: int
    # Those that failed at some level, and those that began with a part of a model.
    failed: int
    from_models: int
    seconds: float
    # The graphs that an interrupted hunt had judged before.
    resumed: int = 0
    was_interrupted: bool = False
    defects: tuple[ReportedDefect, ...]
    # Known defects whose models now pass.
    mended: tuple[str, ...] = ()
    # Failures that are not reported, by the reason.
    set_aside: dict[str, int] = {}
    # In how many graphs each pass changed the module.
    passes: dict[str, int]
    operators: dict[str, OperatorCounts]
    warnings: tuple[str, ...] = ()
    # Whether the file of known defects took in the new ones, and whether they fail the gate.
    was_kept: bool = False
    is_gated: bool = False
    # Whether pytest was asked for it by its file, and not only as a part of a nightly run.
    was_named: bool = False

    @property
    def new(self) -> list[ReportedDefect]:
        return [defect for defect in self.defects if not defect.known]


def new_defects(hunts: Iterable[Hunt]) -> list[ReportedDefect]:
    """Each once, though several shards or places met it."""
    found: dict[object, ReportedDefect] = {}
    for hunt in hunts:
        for defect in hunt.new:
            found.setdefault(defect.name, defect)
    return list(found.values())
