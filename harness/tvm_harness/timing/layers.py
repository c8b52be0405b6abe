"""Summarises the model's own tensors, so that a profile's calls can be matched to its nodes."""

from tvm_harness.core.layers import SummarisedGraph
from tvm_harness.steps.failures import step
from tvm_harness.steps.prepare import PreparedModel
from tvm_harness.steps.session import Session
from tvm_harness.workers.log import Log
from tvm_harness.workers.reference.jobs import SummariseGraph


@step
def summarise_graph(session: Session, model: PreparedModel, log: Log) -> SummarisedGraph:
    job = SummariseGraph(model.bound, model.input_sets[0].inputs)
    key = (session.onnx.versions, job)
    with session.reference_worker(log) as worker:
        entry = session.cache.get("summaries", key, SummarisedGraph, lambda _: worker.call(job))
    return entry.value


def layers_not_timed(why: str) -> str:
    return f"the layers could not be timed: {why[:120]}"
