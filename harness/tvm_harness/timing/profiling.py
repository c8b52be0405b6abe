"""Times the calls of a loaded build inside real runs, and summarises the model's own tensors."""

import statistics
from pathlib import Path

from tvm_harness.core.layers import Profile, SummarisedGraph
from tvm_harness.devices.lease import Lease
from tvm_harness.steps.failures import step
from tvm_harness.steps.prepare import PreparedModel
from tvm_harness.steps.session import Session
from tvm_harness.wire.calls import CallTimes
from tvm_harness.workers.log import Log
from tvm_harness.workers.reference.jobs import SummariseGraph

CALLS_VARY = "its runs call different kernels each time"


class Profiler:
    def __init__(self, lease: Lease, name: str, inputs: Path) -> None:
        self._lease, self._name = lease, name
        self._calls = lease.list_calls(name, inputs)
        self._runs: list[CallTimes] = []

    def add_runs(self, count: int) -> None:
        self._runs += self._lease.time_calls(self._name, count)

    def profile(self) -> Profile | None:
        """None if no run made the same calls as the first, as with a random branch."""
        runs = [run for run in self._runs if len(run.calls) == len(self._calls)]
        if not runs:
            return None
        by_call = zip(*(run.calls for run in runs), strict=True)
        overhead = statistics.median(run.whole - sum(run.calls) for run in runs)
        return Profile(self._calls, list(map(statistics.median, by_call)), overhead)


@step
def summarise_graph(session: Session, model: PreparedModel, log: Log) -> SummarisedGraph:
    job = SummariseGraph(model.bound, model.input_sets[0].inputs)
    key = (session.onnx.versions, job)
    with session.reference_worker(log) as worker:
        entry = session.cache.get("summaries", key, SummarisedGraph, lambda _: worker.call(job))
    return entry.value


def layers_not_timed(why: str) -> str:
    return f"the layers could not be timed: {why[:120]}"
