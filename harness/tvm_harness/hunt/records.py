"""What a hunt records about defects and graphs."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta

from tvm_harness.core.case import Pass
from tvm_harness.core.record import Record, TomlRecord
from tvm_harness.core.result import Outcome
from tvm_harness.failures.origin import Origin, ReducedFailure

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
    # Since format 2: an explanation that is added by editing the file.
    cause: str = ""

    @property
    def reduced(self) -> ReducedFailure:
        origin = Origin(self.outcome, self.signature)
        return ReducedFailure(
            origin, self.operators, self.level, self.guilty_pass, self.keeps_state
        )


class FailurePattern(Record, frozen=True):
    """A part of a graph that was seen to fail in this way, at this level."""

    # The name of a defect, or the reason that the failure is not reported.
    cause: str
    origin: Origin
    level: str
    part: Features
    # Whether a lower level passes.
    needs_pass: bool


class GraphRecord(Record, frozen=True, kw_only=True):
    """All that a hunt keeps of one graph."""

    seed: int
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
