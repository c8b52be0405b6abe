"""Says which layers of a build go to cuDNN or cuBLAS."""

from collections import Counter
from collections.abc import Sequence

from tvm_harness.core.case import Case
from tvm_harness.core.graph import Graph, Node
from tvm_harness.steps.failures import Stop
from tvm_harness.steps.prepare import PreparedModel, trace_graph
from tvm_harness.steps.session import Session
from tvm_harness.wire.build_spec import Offloaded

_OPERATORS = {"conv2d": ("Conv",), "matmul": ("MatMul", "Gemm", "MatMulInteger")}


def offloaded_layers(
    session: Session, case: Case, model: PreparedModel, calls: Sequence[Offloaded] | None
) -> tuple[str, ...] | None:
    """Passes lose the names of nodes, so each call takes the next node of its kind and shape."""
    if not calls:
        return None if calls is None else ()
    with session.log_for(case) as log:
        graph = trace_graph(session, model, model.input_sets[0], log)
    graph = Graph((), (), {}) if isinstance(graph, Stop) else graph
    free = list(graph.nodes)
    layers = []
    for call in calls:
        if node := next((node for node in free if _may_be(call, node, graph)), None):
            free.remove(node)
        layers.append(f"{node.label} as {call.pattern}" if node else call.pattern)
    return tuple(layers)


def _may_be(call: Offloaded, node: Node, graph: Graph) -> bool:
    """The order of the axes is ignored, because a level may change the layout."""
    result = graph.tensors.get(node.outputs[0]) if node.outputs else None
    if result is None or result.is_constant:
        return False
    is_its_kind = any(kind in call.pattern and node.op in ops for kind, ops in _OPERATORS.items())
    return is_its_kind and Counter(filter(None, call.shape)) <= Counter(result.shape)
