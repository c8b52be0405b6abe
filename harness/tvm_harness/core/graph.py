"""A model's graph as plain data, with the shapes that onnxruntime really produced."""

from typing import Literal

from tvm_harness.core.record import Record


class Node(Record, frozen=True):
    op: str
    name: str
    # Includes the tensors that its subgraphs read.
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    # The operators in its subgraphs.
    inner: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return f"{self.op} {self.name!r}"


class RealTensor(Record, frozen=True):
    shape: tuple[int, ...]
    dtype: str
    is_constant: bool


class Graph(Record, frozen=True):
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]
    tensors: dict[str, RealTensor]

    @property
    def used(self) -> set[str]:
        return {name for node in self.nodes for name in node.inputs} | set(self.outputs)

    @property
    def has_empty_tensors(self) -> bool:
        return any(0 in tensor.shape for tensor in self.tensors.values())


class Edit(Record, frozen=True):
    """An If is replaced by a branch, a node of a branch is moved out, or a node is bypassed."""

    kind: Literal["taken", "untaken", "move out", "bypass"]
    node: int
    branch: str = ""
    # The index of the node in the branch, and the tensor that replaces a bypassed node's output.
    inner: int = 0
    source: str = ""

    def effect(self, graph: Graph) -> str:
        node, branch = graph.nodes[self.node].label, self.branch.replace("_", " ")
        if self.kind in ("taken", "untaken"):
            return f"with the {branch} in place of {node}"
        return f"with one node removed from the {branch} of {node}" if branch else f"without {node}"


class LostShape(Record, frozen=True):
    operator: str
    node: str
    tensor: str
    # The first node whose result has no shape at all, if there is one.
    shapeless_at: str | None

    def __str__(self) -> str:
        if self.shapeless_at == self.node:
            return f"{self.node} gives a result that has no shape"
        then = f", so {self.shapeless_at} has no shape" if self.shapeless_at else ""
        return f"{self.node} gives a size that TVM cannot relate to the others{then}"
