"""Finds the node at which TVM lost a shape. It can be far before the node that needs the shape."""

from collections.abc import Callable, Mapping

from tvm_harness.core.graph import Graph, LostShape, Node
from tvm_harness.steps.failures import Stop
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import Variation
from tvm_harness.suites.shapes import infer_types
from tvm_harness.wire.jobs import InferredType


def lost_shape_in(session: Session, failing: Variation, graph: Graph) -> LostShape | None:
    """For a model that does not build."""
    failure = failing.seen.failure
    if failure is None or not failure.is_in_build:
        return None
    with session.log_for(failing.case) as log:
        found = infer_types(session, failing.model, [failing.model.dims], log)
    if isinstance(found, Stop):
        return None
    stopped = next((node for node in graph.nodes if node.label == failure.node), None)
    return lost_shape(graph, found[1][0], stopped)


def lost_shape(
    graph: Graph,
    types: Mapping[str, InferredType],
    stopped: Node | None,
    is_shapeless: bool = False,
) -> LostShape | None:
    """Trace a tensor with no shape back to its source, and then the sizes that TVM could not
    relate.

    `is_shapeless` says that `stopped` produced the first such tensor, whatever `types` says.
    """
    makers = {name: node for node in graph.nodes for name in node.outputs}

    def is_vague(name: str) -> bool:
        return name in makers and name in types and None in (types[name].shape or ())

    def has_no_shape(name: str) -> bool:
        return name in makers and name in types and types[name].is_shapeless

    def first(name: str, is_so: Callable[[str], bool]) -> str:
        while earlier := next(filter(is_so, makers[name].inputs), None):
            name = earlier
        return name

    seen = stopped.inputs if stopped else list(makers)
    shapeless = next((first(name, has_no_shape) for name in seen if has_no_shape(name)), None)
    shapeless = stopped.outputs[0] if stopped and is_shapeless else shapeless
    if shapeless is None and stopped is None:
        return None
    sources = makers[shapeless].inputs if shapeless else seen
    vague = next((first(name, is_vague) for name in sources if is_vague(name)), None)
    if (tensor := vague or shapeless) is None:
        return None
    return LostShape(
        makers[tensor].op,
        makers[tensor].label,
        tensor,
        makers[shapeless].label if shapeless else None,
    )
