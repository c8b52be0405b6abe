"""Pairs each job for onnx or onnxruntime with the function that handles it."""

import numpy
import onnx
import onnxruntime

from tvm_harness.compare.spread import noise_as_values
from tvm_harness.core.model import ModelInfo
from tvm_harness.in_onnx import (
    builders,
    cutting,
    exposing,
    interface,
    loading,
    measuring,
    operator_tests,
    outputs,
    rewriting,
    sizing,
    timing,
    traits,
    varying,
)
from tvm_harness.reference import jobs
from tvm_harness.wire import tensors


def inspect(job: jobs.Inspect) -> ModelInfo:
    model = loading.load_model(job.model)
    if loading.is_text(job.model):
        onnx.save(model, job.binary)
    return interface.describe(model, loading.external_files(model, job.model))


def measure_noise(job: jobs.MeasureNoise) -> str:
    model, inputs = loading.load_model(job.model), tensors.read(job.inputs)
    noise = measuring.measure_noise(model, job.model.parent, inputs, job.key, job.runs, job.seconds)
    if isinstance(noise, str):
        return noise
    tensors.write(job.output, noise_as_values(noise))
    return ""


def list_versions(_: jobs.ListVersions) -> dict[str, str]:
    return {module.__name__: module.__version__ for module in (onnxruntime, onnx, numpy)}


HANDLERS = (
    jobs.ListVersions.answered_by(list_versions),
    jobs.Inspect.answered_by(inspect),
    jobs.CallBuilder.answered_by(builders.call_builder),
    jobs.ComputeReference.answered_by(outputs.compute),
    jobs.FindSizes.answered_by(sizing.find_sizes),
    jobs.Rewrite.answered_by(rewriting.rewrite),
    jobs.WriteBound.answered_by(rewriting.write_bound),
    jobs.DropDefaults.answered_by(rewriting.drop_defaults),
    jobs.VaryInputs.answered_by(varying.vary_inputs),
    jobs.MeasureNoise.answered_by(measure_noise),
    jobs.WriteOperatorTests.answered_by(operator_tests.write_operator_tests),
    jobs.ExamineOperatorTest.answered_by(operator_tests.examine_operator_test),
    jobs.ListTraits.answered_by(traits.of_model),
    jobs.ListTestTraits.answered_by(traits.of_tests),
    jobs.TimeOnnxruntime.answered_by(timing.time_onnxruntime),
    jobs.TraceGraph.answered_by(exposing.trace_graph),
    jobs.OpenWhole.answered_by(cutting.open_whole),
    jobs.Cut.answered_by(cutting.cut),
    jobs.ListEdits.answered_by(cutting.possible_edits),
    jobs.WriteEdited.answered_by(cutting.write_edited),
    jobs.WriteSizes.answered_by(cutting.write_sizes),
    jobs.PrintModel.answered_by(cutting.print_model),
)
