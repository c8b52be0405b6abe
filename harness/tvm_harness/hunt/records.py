"""What a hunt records about defects and graphs."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta

from tvm_harness.core.case import Pass
from tvm_harness.core.record import Record, TomlRecord
from tvm_harness.core.result import Outcome
from tvm_harness.failures.origin import Origin, ReducedFailure

# For each node of a graph: its operator and its unusual traits.
Features = tuple[frozenset[str], ...]


def contains(graph: Sequence[frozenset[str]], part: Features) -> bool:
    """Whether each node of `part` matches a node of the graph that has at least its traits."""
    return all(any(wanted <= node for node in graph) for wanted in part)


class Defect(TomlRecord, frozen=True, kw_only=True, omit_defaults=True):
    """An entry in the file of known defects. Its reduced model has the same name."""

    name: Annotated[str, Meta(pattern=r"^\w[\w=+-]*\Z")]
    outcome: Outcome
    # These three have the same meaning as in triage.
    fault: str
    guilty_pass: str | None = None
    reason: str = ""
    # These describe its reduced model.
    operators: tuple[str, ...]
    nodes: int
    signature: str = ""
    message: str = ""
    # Only the second run is wrong. That points to the guilty pass more than to the operators.
    keeps_state: bool = False
    # The kind of target, and the lowest level that shows the defect.
    target: str
    level: str
    # The passes of a generated level, which is not defined anywhere else.
    passes: tuple[Pass, ...] = ()
    # The hunt and the graph that found it, and the version of TVM.
    seed: int
    graph: int
    tvm: str = ""
    # The version of TVM in which its model passed.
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
    """A subgraph that caused this failure at this level."""

    # The name of a defect, or the reason that the failure is not reported.
    cause: str
    origin: Origin
    level: str
    part: Features
    # Whether a lower level passes.
    needs_pass: bool


class GraphRecord(Record, frozen=True, kw_only=True):
    """Everything that a hunt keeps about one graph."""

    seed: int
    number: int
    # The time since the hunt started.
    seconds: float
    plan: tuple[str, ...]
    features: Features
    operators: tuple[str, ...]
    changed_by: tuple[str, ...]
    is_from_a_model: bool
    was_run: bool
    has_failed: bool
    has_small_errors: bool = False
    # The defects that this graph was the first to trigger.
    defects: tuple[Defect, ...]
    patterns: tuple[FailurePattern, ...]
