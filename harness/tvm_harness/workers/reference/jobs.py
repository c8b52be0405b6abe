"""The jobs that a reference worker handles."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tvm_harness.compare.rules import Criteria, Rule, UnorderedGroup
from tvm_harness.core.case import Sizes
from tvm_harness.core.conformance import OperatorTest
from tvm_harness.core.description import Interface
from tvm_harness.core.graph import Edit, Graph
from tvm_harness.core.layers import Profile, SummarisedGraph
from tvm_harness.core.model import ModelInfo, ModelSpec
from tvm_harness.core.record import Record
from tvm_harness.core.reference import ExtraInputs, InputSet, Reference
from tvm_harness.wire.build_spec import BoundModel, Shapes
from tvm_harness.wire.job import Job
from tvm_harness.wire.peers import PeerRun


@dataclass(frozen=True)
class ListVersions(Job[dict[str, str]]):
    pass


@dataclass(frozen=True)
class Inspect(Job[ModelInfo]):
    """Describe the model. One in ONNX's text syntax is also saved as `binary`."""

    model: Path
    binary: Path


class BuilderInputs(Record, frozen=True):
    # Each file and folder that the builder read or imported, with its stamp.
    stamps: dict[str, tuple[int, ...]]
    # If it ran another program, its inputs are unknown, so the model is cached for this run only.
    only_for_run: str | None


@dataclass(frozen=True)
class CallBuilder(Job[BuilderInputs]):
    file: Path
    function: str
    arguments: dict[str, Any]
    output: Path
    run_id: str


@dataclass(frozen=True)
class DropDefaults(Job[ModelInfo | None]):
    """If values are given for inputs that have a default, write the model without those."""

    spec: ModelSpec
    model: Path
    output: Path


@dataclass(frozen=True)
class WriteSorted(Job[ModelInfo]):
    """Write the model with each node after those that it reads."""

    model: Path
    output: Path


@dataclass(frozen=True)
class ComputeReference(Job[Reference]):
    """Write each input set into the folder, with onnxruntime's outputs for it."""

    spec: ModelSpec
    file: Path
    info: ModelInfo
    sizes: Sizes
    seed: int
    memory: int
    allowance_seconds: float
    folder: Path


@dataclass(frozen=True)
class FindSizes(Job[dict[str, int] | None]):
    """Find sizes that onnxruntime accepts, as close as possible to `near`."""

    spec: ModelSpec
    file: Path
    info: ModelInfo
    sizes: Sizes
    seed: int
    near: dict[str, int]


class Rewritten(Record, frozen=True):
    is_changed: bool
    # Before and after.
    weight_bytes: tuple[int, int]


@dataclass(frozen=True)
class Rewrite(Job[Rewritten]):
    """Write the model with its functions inlined, and folded if asked, unless nothing changes."""

    model: BoundModel
    # Any other ONNX operator is replaced by its function definition, if it has one.
    importable: tuple[str, ...]
    folds: bool
    output: Path


@dataclass(frozen=True)
class Repaired:
    shapes: Shapes
    # The inputs' symbols that were replaced, each with the sum of the others that it equals.
    equal: dict[str, str]


@dataclass(frozen=True)
class RepairSizes(Job[Repaired | None]):
    """Write the model with its shape arithmetic restated, unless it has none."""

    model: BoundModel
    output: Path


@dataclass(frozen=True)
class DescribeInterface(Job[Interface]):
    model: BoundModel
    expected: Path


@dataclass(frozen=True)
class RunOriginal(Job[None]):
    """Run a model on the inputs of another, converted to its own types."""

    model: Path
    # For each of its inputs, the place of the value in an input file.
    places: tuple[int, ...]
    inputs: tuple[Path, ...]
    outputs: tuple[Path, ...]


@dataclass(frozen=True)
class WriteBound(Job[None]):
    """Write the model with the shapes that TVM is given, and with its data beside it."""

    model: BoundModel
    expected: Path
    output: Path


@dataclass(frozen=True)
class VaryInputs(Job[ExtraInputs]):
    """Write extra input sets into the folder, until there are `count` sets with the first one's
    shapes.
    """

    model: BoundModel
    info: ModelInfo
    groups: tuple[UnorderedGroup, ...]
    input_sets: tuple[InputSet, ...]
    # The inputs that may vary, and the ranges that the manifest gives.
    generated: tuple[str, ...]
    ranges: dict[str, tuple[float, float]]
    name: str
    seed: int
    count: int
    # The time limit for finding a set that takes each branch, and for running one set.
    seconds: float
    folder: Path
    # The sets on which an earlier attempt ran away.
    skipped: tuple[str, ...] = ()


class TimedAnswer(Record, frozen=True):
    # Why nothing was written, if so, and whether the time limit cut the job short.
    refusal: str = ""
    was_cut_short: bool = False


@dataclass(frozen=True)
class GiveOpinion(Job[TimedAnswer]):
    """Write a second opinion on the model's expected outputs."""

    model: Path
    inputs: Path
    criteria: Criteria
    seconds: float
    output: Path


@dataclass(frozen=True)
class MeasureNoise(Job[TimedAnswer]):
    """Write how much noise changes the outputs, or return why it cannot be measured."""

    model: Path
    inputs: Path
    criteria: Criteria
    runs: int
    seconds: float
    output: Path


@dataclass(frozen=True)
class WriteOperatorTests(Job[list[OperatorTest]]):
    folder: Path


@dataclass(frozen=True)
class ExamineOperatorTest(Job[tuple[ModelInfo, str | None]]):
    """Describe the model, and say how onnxruntime's outputs differ from ONNX's, if they do."""

    folder: Path
    rule: Rule


@dataclass(frozen=True)
class ListTraits(Job[dict[str, list[list[str]]]]):
    """For each operator, the traits of each kind of node that the model has."""

    model: Path


@dataclass(frozen=True)
class ListTestTraits(Job[dict[str, list[str]]]):
    """The traits of this operator's node in each of ONNX's tests of it."""

    operator: str


@dataclass(frozen=True)
class ProfilePeer(Job[None]):
    """Add runs to the profile, in a second session. Its optimised model goes in the folder."""

    run: PeerRun
    folder: Path
    runs: int


@dataclass(frozen=True)
class EndProfile(Job[Profile]):
    run: PeerRun
    folder: Path


@dataclass(frozen=True)
class SummariseGraph(Job[SummarisedGraph]):
    model: BoundModel
    inputs: Path


@dataclass(frozen=True)
class TraceGraph(Job[Graph]):
    model: BoundModel
    inputs: Path


@dataclass(frozen=True)
class CorrectGraph(Job[tuple[str, Graph] | None]):
    """If ONNX's evaluator disagrees with onnxruntime: where, and the graph with its shapes."""

    model: BoundModel
    inputs: Path
    seconds: float


@dataclass(frozen=True)
class OpenWhole(Job[Graph]):
    """Keep the model and its values in this worker, for `Cut`."""

    model: BoundModel
    inputs: Path


@dataclass(frozen=True)
class Cut(Job[bool]):
    """Write these nodes as a model, with its inputs beside it. Return whether that was possible."""

    keep: tuple[int, ...]
    expose: tuple[str, ...]
    output: Path


@dataclass(frozen=True)
class ListEdits(Job[list[Edit]]):
    pass


@dataclass(frozen=True)
class WriteEdited(Job[None]):
    """Write the edited model and its inputs, as `Cut` does."""

    edit: Edit
    output: Path


@dataclass(frozen=True)
class WriteSizes(Job[list[str]]):
    """Write the tensors that would become constants when cut, and return their names."""

    output: Path


class InlineModel(Record, frozen=True):
    """A model and its inputs, as source for a test."""

    # ONNX's text syntax, without the initializers that are in `weights`.
    text: str
    # An expression for each tensor. It may use `np`, and a generator called `rng`.
    weights: dict[str, str]
    inputs: dict[str, str]


@dataclass(frozen=True)
class WriteInline(Job[InlineModel | None]):
    """A larger tensor than `most_elements` gets random values. None if text cannot hold it all."""

    model: BoundModel
    inputs: Path
    most_elements: int


@dataclass(frozen=True)
class PrintModel(Job[str]):
    """The model in ONNX's text syntax, without the values of large weights."""

    model: Path
