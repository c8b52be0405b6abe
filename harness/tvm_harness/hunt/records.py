"""What a hunt records about defects and graphs."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta

from tvm_harness.core.case import Case, Pass
from tvm_harness.core.device import EMULATED_GPUS
from tvm_harness.core.record import Record, TomlRecord
from tvm_harness.core.result import Outcome, WrongOutput
from tvm_harness.failures.origin import Origin, ReducedFailure
from tvm_harness.failures.signatures import signature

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
    # Since format 2: its wrong outputs, as in an expectation, and the Relax operators that the
    # guilty pass rewrote.
    outputs: tuple[WrongOutput, ...] = ()
    rewritten: tuple[str, ...] = ()
    # The target and the device on which it was found, and the lowest level that shows it.
    target: str
    device: str = ""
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
        text = self.signature
        if not (text or self.outcome.is_wrong_answer):
            text = signature("", None, None, self.message)  # an entry that was written by hand
        about = (self.operators, self.level, self.guilty_pass, self.keeps_state, self.rewritten)
        return ReducedFailure(Origin(self.outcome, text), *about)

    def was_found_on(self, case: Case) -> bool:
        """An entry of format 1 names no device."""
        devices = (self.device,) if self.device else ("local", *EMULATED_GPUS)
        return self.target == case.target.label and case.device.name in devices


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
