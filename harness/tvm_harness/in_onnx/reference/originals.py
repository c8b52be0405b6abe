"""Runs the model that another was made from, on that one's inputs."""

import numpy as np

from tvm_harness.core.errors import UsageError
from tvm_harness.in_onnx.models.interface import describe
from tvm_harness.in_onnx.models.loading import load_model
from tvm_harness.in_onnx.reference.references import ReferenceRunner
from tvm_harness.in_onnx.reference.runtime import ReferenceFailed
from tvm_harness.wire import tensors
from tvm_harness.workers.reference import jobs


def run_original(job: jobs.RunOriginal) -> None:
    model = load_model(job.model)
    declared, runner = describe(model, ()).inputs, ReferenceRunner(model, job.model.parent)
    for inputs, output in zip(job.inputs, job.outputs, strict=True):
        given = tensors.read(inputs)
        feeds = {
            each.name: np.asarray(given[place]).astype(tensors.dtype_named(each.dtype))
            for each, place in zip(declared, job.places, strict=True)
        }
        try:
            tensors.write(output, runner.run(dict(feeds)))
        except ReferenceFailed as failed:
            raise UsageError(f"onnxruntime cannot run it on the same inputs: {failed}") from None
