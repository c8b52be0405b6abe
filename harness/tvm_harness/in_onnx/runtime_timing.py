"""Times onnxruntime with its optimisations on: what a user would get without TVM."""

import statistics
import time

from tvm_harness.in_onnx.graphs import fed_inputs
from tvm_harness.in_onnx.loading import load_model
from tvm_harness.in_onnx.runtime import Optimisation, open_session, run_session
from tvm_harness.wire import tensors
from tvm_harness.workers.reference import jobs

_BUDGET_SECONDS, _MIN_SAMPLES, _MAX = 1.0, 3, 50


def time_onnxruntime(job: jobs.TimeOnnxruntime) -> float:
    proto = load_model(job.model)
    names = [value.name for value in fed_inputs(proto.graph)]
    feeds = dict(zip(names, tensors.read(job.inputs), strict=True))
    session = open_session(proto, job.model.parent, Optimisation.ORT_ENABLE_ALL, job.threads)
    run_session(session, feeds)
    samples: list[float] = []
    while len(samples) < _MIN_SAMPLES or (sum(samples) < _BUDGET_SECONDS and len(samples) < _MAX):
        started = time.perf_counter()
        run_session(session, feeds)
        samples.append(time.perf_counter() - started)
    return statistics.median(samples)
