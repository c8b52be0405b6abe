"""Finds the first wrong tensor, unless making the tensors outputs changes the failure."""

from collections.abc import Sequence

from tvm_harness.core.graph import Node
from tvm_harness.core.record import Record
from tvm_harness.core.result import Outcome
from tvm_harness.steps.variations import Variation
from tvm_harness.triage.subgraphs import Subgraphs

_SAME_ERROR = 0.05


class FirstWrong(Record, frozen=True):
    tensor: str
    node: str
    how: str


def first_wrong(
    subgraphs: Subgraphs, failing: Variation, among: Sequence[int]
) -> FirstWrong | None:
    """None if making every tensor an output gives a result that cannot be trusted."""
    graph, failure = subgraphs.graph, failing.seen.failure
    nodes = [graph.nodes[index] for index in among]
    if failure is not None and not failing.seen.outcome.is_wrong_answer:
        named = next((node for node in nodes if node.label == failure.node), None)
        return (
            FirstWrong(named.outputs[0], named.label, "TVM stops at this node") if named else None
        )
    used = graph.used
    live = {n for n, tensor in graph.tensors.items() if n in used and not tensor.is_constant}
    exposed = subgraphs.part(among, sorted(live))
    if exposed is None or not _is_unchanged(failing, exposed, set(failing.model.criteria.names)):
        return None
    how = "with every tensor exposed, the outputs are as wrong as before"
    wrong = ((n, t) for n in nodes for t in n.outputs if t in exposed.wrong_outputs)
    return next((FirstWrong(tensor, node.label, how) for node, tensor in wrong), None)


def first_wrong_in(reduced: Variation, nodes: Sequence[Node], was_found: bool) -> FirstWrong:
    """The reduced model fails without any extra outputs, so this result is always reliable."""
    how = "exposing every tensor changes the failure, so " if not was_found else ""
    for node in nodes:
        for tensor in node.outputs:
            if tensor in reduced.wrong_outputs:
                return FirstWrong(tensor, node.label, f"{how}this is from the reduced model")
    how = "no value is computed, so this is where the reduced model ends"
    return FirstWrong(nodes[-1].outputs[0], nodes[-1].label, how)


def _is_unchanged(before: Variation, after: Variation, outputs: set[str]) -> bool:
    if (
        after.seen.outcome != before.seen.outcome
        or before.wrong_outputs.keys() != after.wrong_outputs.keys() & outputs
    ):
        return False
    return before.seen.outcome is not Outcome.WRONG_VALUES or all(
        abs(after.wrong_outputs[name] - error) <= _SAME_ERROR * error
        for name, error in before.wrong_outputs.items()
    )
