"""The result of a hunt, as a run stores it."""

from collections.abc import Iterable

from tvm_harness.core.evidence import Evidence, Unchecked
from tvm_harness.core.record import Record
from tvm_harness.core.result import Outcome


class ReportedDefect(Record, frozen=True, kw_only=True):
    """A defect that reproduced during a hunt."""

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
    # How many graphs of this hunt triggered it.
    met: int = 0
    folder: str
    reduced_model: str
    reproducer: str
    upstream_test: str | None = None
    # As in triage: the line of TVM at which to start looking.
    source: str | None = None
    # As in the file of known defects.
    neighbour_of: str = ""
    plain: bool | None = None
    upstream: str = ""
    # For a defect that is new only to this TVM, target or device: where it is known.
    known_elsewhere: str = ""


class OperatorCounts(Record, frozen=True):
    """How many graphs contained an operator, and how many of those were run and compared."""

    drawn: int
    run: int


class Hunt(Record, frozen=True, kw_only=True):
    """A hunt on one target and device."""

    place: str
    seed: int
    shard: str | None = None
    graphs: int
    # The graphs that failed at some level, and those that started from a part of a model.
    failed: int
    from_models: int
    seconds: float
    # How many graphs were checked before an interruption.
    resumed: int = 0
    was_interrupted: bool = False
    defects: tuple[ReportedDefect, ...]
    # Known defects whose models now pass, and whose neighbours show no new defect.
    mended: tuple[str, ...] = ()
    # Those whose models pass, but whose neighbours show these new defects.
    not_mended: dict[str, tuple[str, ...]] = {}
    # The options that choose its graphs and levels, apart from the seed.
    options: tuple[str, ...] = ()
    is_aimed: bool = False
    # The TVM that it tested.
    versions: dict[str, str] = {}
    # The number of failures that are not reported, for each reason.
    set_aside: dict[str, int] = {}
    # In how many graphs each pass changed the module.
    passes: dict[str, int]
    operators: dict[str, OperatorCounts]
    warnings: tuple[str, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()
    # Whether new defects were saved as known, and whether they fail the gate.
    was_kept: bool = False
    is_gated: bool = False
    # Whether its test file was named on the command line, not just included by --nightly.
    was_named: bool = False

    @property
    def evidence(self) -> Evidence:
        return Evidence(self.graphs - self.failed, self.unchecked)

    @property
    def new(self) -> list[ReportedDefect]:
        return [defect for defect in self.defects if not defect.known]


def new_defects(hunts: Iterable[Hunt]) -> list[ReportedDefect]:
    """Each new defect once, even if several shards or targets found it."""
    found: dict[object, ReportedDefect] = {}
    for hunt in hunts:
        for defect in hunt.new:
            found.setdefault(defect.name, defect)
    return list(found.values())
