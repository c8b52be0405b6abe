"""The jobs with which a reference worker generates and simplifies graphs."""

from dataclasses import dataclass
from pathlib import Path

from tvm_harness.core.graph import Graph
from tvm_harness.core.model import ModelInfo
from tvm_harness.core.record import Record
from tvm_harness.hunt.records import Features
from tvm_harness.wire.build_spec import BoundModel
from tvm_harness.wire.job import Job


class GeneratedGraph(Record, frozen=True):
    """A model with `.inputs.npz`, `.fed.tensors` and `.expected.tensors` beside it."""

    file: str
    info: ModelInfo
    graph: Graph
    dims: dict[str, int]
    features: Features
    # The operators and patterns that it was generated from, in order.
    plan: tuple[str, ...] = ()
    uses_seed_graph: bool = False

    def beside(self, suffix: str) -> Path:
        return Path(self.file).with_suffix(suffix)

    @property
    def operators(self) -> tuple[str, ...]:
        return self.info.operators


@dataclass(frozen=True)
class GenerateGraph(Job[GeneratedGraph]):
    """The graph depends on nothing but these fields."""

    seed: str
    # The operators that TVM can import.
    operators: tuple[str, ...]
    output: Path
    # Parts of graphs that it must not contain.
    avoided: tuple[Features, ...] = ()
    # The plan of an earlier graph, to generate again with new choices, or a graph to start from.
    plan: tuple[str, ...] = ()
    seed_graph: Path | None = None
    # Whether the seed graph's nodes are varied too, and not only its sizes.
    varies_nodes: bool = False
    # The operator that it must contain, or a pass that should rewrite it.
    operator: str | None = None
    pass_name: str | None = None


@dataclass(frozen=True)
class ListGeneratedOperators(Job[list[str]]):
    operators: tuple[str, ...]


@dataclass(frozen=True)
class LoadGraph(Job[GeneratedGraph]):
    """Load a reduced model and its inputs as if the graph had been generated."""

    model: Path
    output: Path


class Simplified(Record, frozen=True):
    # The changes that were considered. The last is the one that was made, if any was.
    changes: tuple[str, ...]
    generated: GeneratedGraph | None = None
    # Whether an operator or a type was replaced, so that it is no longer a subgraph of the
    # original.
    is_swap: bool = False


@dataclass(frozen=True)
class Simplify(Job[Simplified]):
    """Make the first change that leaves the graph valid, and has not been tried."""

    model: Path
    tried: frozenset[str]
    output: Path


@dataclass(frozen=True)
class SaveAsText(Job[bool]):
    """Write a model as `.onnxtxt` with `.inputs.json`. False if text cannot hold them exactly."""

    model: Path
    output: Path


@dataclass(frozen=True)
class CutSeedGraphs(Job[list[str]]):
    """Write small connected subgraphs of a model into the folder, and return their names."""

    model: BoundModel
    inputs: Path
    count: int
    folder: Path
    # If any are given, each subgraph starts at one of these operators.
    operators: tuple[str, ...] = ()
