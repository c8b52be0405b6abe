"""Times onnxruntime with its optimisations on: what a user would get without TVM."""

import statistics
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import onnx

from tvm_harness.in_onnx.models.graphs import feeds_of
from tvm_harness.in_onnx.models.loading import load_model
from tvm_harness.in_onnx.reference.runtime import (
    Optimisation,
    fits_numpy,
    open_session,
    run_session,
)
from tvm_harness.wire import tensors
from tvm_harness.workers.reference import jobs

_BUDGET_SECONDS, _MIN_SAMPLES, _MAX_SAMPLES = 1.0, 3, 50


def time_peer(job: jobs.TimePeer) -> float:
    once = jobs.SamplePeer(job.run, warm_up_runs=0, runs=1, count=1)
    samples: list[float] = []
    while len(samples) < _MAX_SAMPLES:
        samples += sample_peer(once)
        if len(samples) >= _MIN_SAMPLES and sum(samples) >= _BUDGET_SECONDS:
            break
    return statistics.median(samples)


def sample_peer(job: jobs.SamplePeer) -> list[float]:
    run = _timed_session(job.run)
    samples = []
    for _ in range(job.warm_up_runs):
        run()
    for _ in range(job.count):
        started = time.perf_counter()
        for _ in range(job.runs):
            run()
        samples.append((time.perf_counter() - started) / job.runs)
    return samples


def warm_session(
    model: onnx.ModelProto, run: jobs.PeerRun, **options: Any
) -> tuple[Any, Callable[[], object]]:
    """The session after its first run, and a function that runs it with the least overhead."""
    feeds = feeds_of(model.graph, tensors.read(run.inputs))
    level = Optimisation.ORT_ENABLE_ALL
    session = open_session(
        model, run.model.parent, level, run.threads, provider=run.peer.provider, **options
    )
    run_session(session, feeds)
    if fits_numpy(session):
        return session, partial(session.run, None, feeds)
    return session, partial(run_session, session, feeds)


@cache
def _timed_session(run: jobs.PeerRun) -> Callable[[], object]:
    return warm_session(load_model(run.model), run)[1]
