"""The checks that a reproducer runs. They use the harness's own build steps and comparison."""

import math
import sys
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tvm
from tvm import relax
from tvm.target import Target

from tvm_harness.compare.rules import Criteria
from tvm_harness.compare.second_opinion import Opinion, judge_build
from tvm_harness.compare.spread import Noise
from tvm_harness.compare.types import type_fault
from tvm_harness.in_onnx.allowance.measuring import measure_noise
from tvm_harness.in_onnx.models.graphs import expose_top_k, fed_inputs
from tvm_harness.in_onnx.reference.references import ReferenceRunner
from tvm_harness.in_onnx.second_opinion.opinions import second_opinion
from tvm_harness.in_tvm.compiler.importing import import_model
from tvm_harness.in_tvm.compiler.pipeline import generate, lower, optimise
from tvm_harness.in_tvm.compiler.tracing import Trace
from tvm_harness.in_tvm.diagnosis.soundness import follow_passes
from tvm_harness.in_tvm.relax_types import describe_type
from tvm_harness.in_tvm.runtime.shipping import export_and_run
from tvm_harness.in_tvm.runtime.threads import allow_several_threads
from tvm_harness.triage.reproducer.exit_codes import CANNOT_TELL, MISMATCH, Announce
from tvm_harness.wire.archives import values_in
from tvm_harness.wire.backends import BACKENDS
from tvm_harness.wire.build_spec import BoundModel, Pipeline
from tvm_harness.wire.runs import PATIENT_REPEATS
from tvm_harness.wire.worker_errors import JobError, Position

_OPINION_SECONDS = 60


def compile_model(
    model: BoundModel, pipeline: Pipeline, target: Target, announce: Announce
) -> relax.VMExecutable:
    """`from_onnx`, then the passes, then the two halves of `tvm.compile`."""
    allow_several_threads()
    module = import_model(model, announce, {})
    trace = Trace(announce)
    module = optimise(module, pipeline, target, trace)
    return generate(lower(module, pipeline, target, trace), target, trace)


def check_types(
    model: BoundModel,
    pipeline: Pipeline,
    target: Target,
    real: dict[str, tuple[tuple[int, ...], str]],
    dims: dict[str, int],
    announce: Announce,
) -> None:
    """Exit with the first type that the importer infers wrongly, or that a pass changes."""
    module = import_model(model, announce, expressions := dict[str, Any]())
    for name, expr in expressions.items():
        is_typed = name in real and isinstance(expr, relax.Expr)
        if fault := is_typed and type_fault(describe_type(expr.ty, dims), *real[name]):
            print(f"TVM infers {fault[1]} for {name!r}", file=sys.stderr)
            sys.exit(MISMATCH)
    has_empty_tensors = any(0 in shape for shape, _ in real.values())
    try:
        follow_passes(module, pipeline, target, dims, has_empty_tensors, announce)
    except JobError as refusal:
        print(refusal, file=sys.stderr)
        sys.exit(MISMATCH)


def feeds_beside(file: Path, model: onnx.ModelProto) -> dict[str, Any]:
    given = values_in(np.load(file.with_suffix(".inputs.npz")))
    feeds = {value.name: given[value.name] for value in fed_inputs(model.graph)}
    for value in fed_inputs(model.graph):
        if element := value.type.tensor_type.elem_type:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(element)
            feeds[value.name] = np.asarray(feeds[value.name]).astype(dtype)
    return feeds


def check_outputs(
    executable: relax.VMExecutable,
    target: Target,
    file: Path,
    criteria: Criteria,
    announce: Announce,
) -> None:
    """Exit with the mismatch, unless TVM agrees with onnxruntime."""
    feeds = feeds_beside(file, model := onnx.load(file))
    values = list(feeds.values())
    backend = BACKENDS[target.kind.name]
    device = tvm.device(backend.device, 0)
    if not device.exist:
        text = f"There is no {backend.kind} device"
        if backend.emulator:
            text += "; with no GPU, run: tvm-harness emulate python repro.py"
        print(text)
        sys.exit(CANNOT_TELL)
    how = (len(criteria.names), PATIENT_REPEATS, announce)
    runs = [run for _, run in export_and_run(executable, device, [values], *how)]
    announce(Position("reference"))
    expose_top_k(model, criteria.groups)
    expected = ReferenceRunner(model, file.parent).run(feeds)

    @cache
    def measure(count: int) -> Noise | str:
        return measure_noise(onnx.load(file), file.parent, values, criteria, count, math.inf)

    def ask() -> Opinion:
        return second_opinion(onnx.load(file), file.parent, values, criteria, _OPINION_SECONDS)

    judgement = judge_build(criteria, runs, expected, measure, ask)
    if judgement.aspect is not None:
        print(judgement.message, file=sys.stderr)
        sys.exit(MISMATCH)
