"""What a hunt records about defects and graphs."""

from collections.abc import Sequence

from tvm_harness.core.record import Record
from tvm_harness.failures.defects import Defect
from tvm_harness.failures.origin import Origin

# For each node of a graph: its operator and its unusual traits.
Features = tuple[frozenset[str], ...]


def contains(graph: Sequence[frozenset[str]], part: Features) -> bool:
    """Whether each node of `part` matches a node of the graph that has at least its traits."""
    return all(any(wanted <= node for node in graph) for wanted in part)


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
    # The levels at which its outputs were compared or, if it was not to be run, it was built.
    checked_at: tuple[str, ...] = ()
    # The overruns and races that the emulated GPU reported for a build with correct outputs.
    device_reports: tuple[str, ...] = ()
    # The defects that this graph was the first to trigger.
    defects: tuple[Defect, ...]
    patterns: tuple[FailurePattern, ...]
