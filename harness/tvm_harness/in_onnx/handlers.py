"""Pairs each job for onnx or onnxruntime with the function that handles it."""

import time

import numpy
import onnx
import onnxruntime
from msgspec.structs import replace

from tvm_harness.compare.second_opinion import opinion_as_values
from tvm_harness.compare.spread import noise_as_values
from tvm_harness.core.description import Interface
from tvm_harness.core.model import ModelInfo
from tvm_harness.in_onnx.allowance import measuring
from tvm_harness.in_onnx.editing import cutting, rewriting
from tvm_harness.in_onnx.inputs import input_variation, sizing
from tvm_harness.in_onnx.models import builders, inline_models, interface, loading, model_traits
from tvm_harness.in_onnx.peer import profiling, runtime_timing
from tvm_harness.in_onnx.reference import exposing, operator_tests, originals, outputs
from tvm_harness.in_onnx.second_opinion.opinions import second_opinion
from tvm_harness.wire import tensors
from tvm_harness.wire.peers import timing_handlers
from tvm_harness.workers.reference import jobs


def inspect(job: jobs.Inspect) -> ModelInfo:
    model = loading.read_model(job.model)
    if loading.is_text(job.model):
        onnx.save(model, job.binary)
    info = interface.describe(model, loading.external_files(model, job.model))
    return replace(info, is_sorted=not loading.sort_nodes(model.graph, job.model))


def measure_noise(job: jobs.MeasureNoise) -> jobs.TimedAnswer:
    model, inputs = loading.load_model(job.model), tensors.read(job.inputs)
    deadline = time.monotonic() + job.seconds
    noise = measuring.measure_noise(
        model, job.model.parent, inputs, job.criteria, job.runs, job.seconds
    )
    is_late = time.monotonic() > deadline
    if isinstance(noise, str):
        return jobs.TimedAnswer(noise, is_late)
    tensors.write(job.output, noise_as_values(noise))
    return jobs.TimedAnswer("", is_late and noise.runs < job.runs)


def give_opinion(job: jobs.GiveOpinion) -> jobs.TimedAnswer:
    model, inputs = loading.load_model(job.model), tensors.read(job.inputs)
    opinion = second_opinion(model, job.model.parent, inputs, job.criteria, job.seconds)
    tensors.write(job.output, opinion_as_values(opinion))
    return jobs.TimedAnswer("", bool(opinion.unasked))


def repair_sizes(job: jobs.RepairSizes) -> jobs.Repaired | None:
    # Importing sympy takes half a second, which most runs do not need to spend.
    from tvm_harness.in_onnx.symbolic.repairing import repair

    return repair(job)


def describe_interface(job: jobs.DescribeInterface) -> Interface:
    from tvm_harness.in_onnx.symbolic.interface import describe_interface

    return describe_interface(job)


def list_versions(_: jobs.ListVersions) -> dict[str, str]:
    return {module.__name__: module.__version__ for module in (onnxruntime, onnx, numpy)}


HANDLERS = (
    jobs.ListVersions.handled_by(list_versions),
    jobs.Inspect.handled_by(inspect),
    jobs.CallBuilder.handled_by(builders.call_builder),
    jobs.ComputeReference.handled_by(outputs.compute),
    jobs.FindSizes.handled_by(sizing.find_sizes),
    jobs.Rewrite.handled_by(rewriting.rewrite),
    jobs.RepairSizes.handled_by(repair_sizes),
    jobs.DescribeInterface.handled_by(describe_interface),
    jobs.RunOriginal.handled_by(originals.run_original),
    jobs.WriteBound.handled_by(rewriting.write_bound),
    jobs.DropDefaults.handled_by(rewriting.drop_defaults),
    jobs.WriteSorted.handled_by(rewriting.write_sorted),
    jobs.VaryInputs.handled_by(input_variation.vary_inputs),
    jobs.MeasureNoise.handled_by(measure_noise),
    jobs.GiveOpinion.handled_by(give_opinion),
    jobs.CorrectGraph.handled_by(exposing.correct_graph),
    jobs.WriteOperatorTests.handled_by(operator_tests.write_operator_tests),
    jobs.ExamineOperatorTest.handled_by(operator_tests.examine_operator_test),
    jobs.ListTraits.handled_by(model_traits.of_model),
    jobs.ListTestTraits.handled_by(model_traits.of_tests),
    *timing_handlers(runtime_timing.timed_session),
    jobs.ProfilePeer.handled_by(profiling.profile_peer),
    jobs.EndProfile.handled_by(profiling.end_profile),
    jobs.SummariseGraph.handled_by(profiling.summarise_graph),
    jobs.TraceGraph.handled_by(exposing.trace_graph),
    jobs.OpenWhole.handled_by(cutting.open_whole),
    jobs.Cut.handled_by(cutting.cut),
    jobs.ListEdits.handled_by(cutting.possible_edits),
    jobs.WriteEdited.handled_by(cutting.write_edited),
    jobs.WriteSizes.handled_by(cutting.write_sizes),
    jobs.WriteInline.handled_by(inline_models.write_inline),
    jobs.PrintModel.handled_by(cutting.print_model),
)
