"""What a hunt found, and how it recognises a defect in a graph."""

from collections.abc import Iterable, Sequence
from typing import Annotated

from msgspec import Meta

from tvm_harness.core.case import Pass
from tvm_harness.core.record import Record, TomlRecord
from tvm_harness.core.result import Outcome

# Of each node of a graph: its operator, and whatever else about it is out of the ordinary.
Features = tuple[frozenset[str], ...]


def contains(graph: Sequence[frozenset[str]], part: Features) -> bool:
    """Whether the graph has, for each node of the part, one with at least its features."""
    return all(any(wanted <= node for node in graph) for wanted in part)


class Defect(TomlRecord, frozen=True, kw_only=True, omit_defaults=True):
    """An entry of the file of known defects. Its reduced model goes by its name."""

    name: Annotated[str, Meta(pattern=r"^\w[\w=+-]*\Z")]
    outcome: Outcome
    # As triage has them.
    fault: str
    guilty_pass: str | None = None
    reason: str = ""
    # Of its reduced model.
    operators: tuple[str, ...]
    nodes: int
    signature: str = ""
    message: str = ""
    # Only the second run is wrong, which says more of the pass at fault than of the operators.
    keeps_state: bool = False
    # The kind of target, and the lowest level at which it shows.
    target: str
    level: str
    # Of a level that was drawn for one graph, and so has no definition elsewhere.
    passes: tuple[Pass, ...] = ()
    # The hunt and the graph that met it first, and the version of TVM.
    seed: int
    graph: int
    tvm: str = ""
    # The version of TVM in which its model was seen to pass.
    mended_in: str | None = None


class FailurePattern(Record, frozen=True):
    """A part of a graph that was seen to fail in this way, at this level."""

    # The name of a defect, or the reason that the failure is not reported.
    cause: str
    outcome: Outcome
    signature: str
    level: str
    part: Features
    # Whether a lower level passes.
    needs_pass: bool


class GraphRecord(Record, frozen=True, kw_only=True):
    """All that a hunt keeps of one graph."""

    number: int
    # Since the hunt began.
    seconds: float
    plan: tuple[str, ...]
    features: Features
    operators: tuple[str, ...]
    changed_by: tuple[str, ...]
    is_from_a_model: bool
    was_run: bool
    has_failed: bool
    has_small_errors: bool = False
    # Those that it was the first to show.
    defects: tuple[Defect, ...]
    patterns: tuple[FailurePattern, ...]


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
    for defect in (defect for hunt in hunts for defect in hunt.new):
        found.setdefault(defect.name, defect)
    return list(found.values())
