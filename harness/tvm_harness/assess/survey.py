"""Asks the importer for all the nodes at which it raises an error or loses a shape."""

from tvm_harness.core.graph import Graph
from tvm_harness.steps.failures import Stop, step
from tvm_harness.steps.variations import Variation
from tvm_harness.triage.subgraphs import Subgraphs
from tvm_harness.wire.jobs import Survey, SurveyImport


def survey_of(subgraphs: Subgraphs, whole: Variation, keeps_symbols: bool) -> Survey:
    """The survey is empty if TVM crashes."""
    session, model = subgraphs.session, whole.model
    types = {name: (real.shape, real.dtype) for name, real in subgraphs.graph.tensors.items()}
    job = SurveyImport(model.bound, types, *subgraphs.sizes(), model.dims, keeps_symbols)
    with (
        session.log_for(whole.case) as log,
        session.tvm.worker(log, session.config.limits) as worker,
    ):
        survey = step(worker.call)(job)
    return Survey([], [], {}) if isinstance(survey, Stop) else survey


def with_its_sizes(graph: Graph, survey: Survey, position: int) -> list[int]:
    """A node, and the earlier nodes that compute its shapes or the sizes that TVM does not know."""
    unsure = {n for n, t in survey.types.items() if t.count is not None or None in (t.shape or ())}
    unsure |= {
        n for n, real in graph.tensors.items() if real.dtype == "int64" and len(real.shape) < 2
    }
    replaced = {*dict(survey.stops), *survey.shapeless} - {position}
    nodes = []
    wanted = set(graph.nodes[position].outputs)
    for index in range(position, -1, -1):
        if index not in replaced and not wanted.isdisjoint(graph.nodes[index].outputs):
            nodes.append(index)
            wanted.update(unsure.intersection(graph.nodes[index].inputs))
    return nodes[::-1]
