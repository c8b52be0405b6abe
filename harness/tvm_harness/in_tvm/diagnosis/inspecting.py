"""Follows a model through the importer and the passes, generating no code."""

from dataclasses import replace

import onnx
import tvm
from tvm import IRModule, relax
from tvm.relax.frontend.onnx import from_onnx

from tvm_harness.in_tvm.compiler.broadcasts import explaining
from tvm_harness.in_tvm.compiler.building import expressions, held_module, module_of
from tvm_harness.in_tvm.compiler.passes import find_function, make_pass
from tvm_harness.in_tvm.compiler.pipeline import lower, optimise
from tvm_harness.in_tvm.compiler.tracing import Trace
from tvm_harness.in_tvm.diagnosis.soundness import follow_passes
from tvm_harness.in_tvm.relax_types import describe_type
from tvm_harness.wire import jobs
from tvm_harness.wire.jobs import InferredType
from tvm_harness.wire.serving import announce
from tvm_harness.wire.words import nearest
from tvm_harness.wire.worker_errors import Cause, JobError


def tiny_module() -> IRModule:
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) {y = Neg(x)}'
    return from_onnx(onnx.parser.parse_model(text))


def check_pipeline(job: jobs.CheckPipeline) -> None:
    pipeline = job.pipeline
    for call in pipeline.passes:
        if ":" in call.name:
            find_function(call.name, pipeline.root)
        else:
            make_pass(call)
    if pipeline.is_stock and pipeline.without:
        target = tvm.target.Target(job.target)
        names = list[str]()
        trace = Trace(announce, lambda name, *_: names.append(name))
        lower(tiny_module(), replace(pipeline, without=()), target, trace)
        for name in pipeline.without:
            if name not in names:
                lacks = f"TVM's default pipeline for {target.kind.name} has no pass {name!r}"
                raise JobError(Cause.BAD_INPUT, f"{lacks}; {nearest(name, names)}")


def list_types(job: jobs.ListTypes) -> dict[str, InferredType]:
    types = {name: expr.ty for name, expr in expressions.items() if isinstance(expr, relax.Expr)}
    if not types and (module := held_module()) is not None:
        # It was not built from the ONNX graph, so only its results have names.
        result = module["main"].ret_ty
        types = dict(zip(job.outputs, getattr(result, "fields", [result]), strict=False))
    return {name: describe_type(ty, job.dims) for name, ty in types.items()}


def check_passes(job: jobs.CheckPasses) -> tuple[str, ...]:
    build_spec = job.build_spec
    target = tvm.target.Target(job.build_spec.target)
    checks = (job.dims, job.has_empty_tensors, announce)
    return explaining(
        lambda: follow_passes(module_of(build_spec.model), build_spec.pipeline, target, *checks)
    )


def dump_ir(job: jobs.DumpIr) -> None:
    def observe(name: str, before: IRModule, after: IRModule) -> None:
        if job.after.exists() or job.pass_name is None:
            return
        is_it = name == job.pass_name and name in trace.changed_by
        job.before.write_text((before if is_it else after).script(), encoding="utf-8")
        if is_it:
            job.after.write_text(after.script(), encoding="utf-8")

    module = module_of(job.build_spec.model)
    trace = Trace(announce, observe)
    job.before.write_text(module.script(), encoding="utf-8")
    module = optimise(
        module, job.build_spec.pipeline, tvm.target.Target(job.build_spec.target), trace
    )
    if not job.after.exists():
        job.after.write_text(module.script(), encoding="utf-8")
