"""Takes a module through a level's passes, the target's lowering, and code generation."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import tvm
from tvm import relax

from tvm_harness.in_tvm.backends.offloading import offload
from tvm_harness.in_tvm.backends.work_groups import within_work_group
from tvm_harness.in_tvm.compiler.passes import EVERY_PASS, apply_pass
from tvm_harness.in_tvm.compiler.tracing import Trace
from tvm_harness.wire.build_spec import DLIGHT, SCHEDULING, Pipeline

# On a GPU, the level replaces these passes of TVM's default pipeline.
_FOLDING_AND_FUSING = ("AnnotateTIROpPattern", "FoldConstant", "FuseOps", "FuseTIR")
_LEGALIZE = "LegalizeOps"


def optimise(module: Any, pipeline: Pipeline, target: Any, trace: Trace) -> Any:
    """The module after the level's passes."""
    with target:
        if "gpu" in target.keys and not pipeline.is_stock:
            # Sorts and scans must get their GPU form before LegalizeOps gives them a generic one.
            trace.stage = "lowering"
            for dispatch in _gpu_stages(target).library_dispatch_passes(target):
                module = trace.apply(str(dispatch.info.name), dispatch, module)
        # A user's function may legalise too.
        calls = pipeline.passes
        first = next(
            (n for n, c in enumerate(calls) if c.name == _LEGALIZE or ":" in c.name), len(calls)
        )
        with tvm.transform.PassContext(opt_level=EVERY_PASS):
            trace.stage = "passes"
            for call in calls[:first]:
                module = apply_pass(module, call, pipeline, target, trace)
            module = _before_legalising(module, pipeline, target, trace)
            trace.stage = "passes"
            for call in calls[first:]:
                module = apply_pass(module, call, pipeline, target, trace)
    return module


def _before_legalising(module: Any, pipeline: Pipeline, target: Any, trace: Trace) -> Any:
    """The target's own passes that work on operators, which a level's LegalizeOps would remove."""
    trace.stage = "lowering"
    module = offload(module, target, trace)
    for transform in _split_at_textures(pipeline, target)[0] if "texture" in target.keys else ():
        module = trace.apply(str(transform.info.name), transform, module)
    return module


def _split_at_textures(pipeline: Pipeline, target: Any) -> tuple[list[Any], list[Any]]:
    """A GPU's legalisation: the passes that choose Adreno's textures, and the other ones."""
    passes = _gpu_stages(target).legalize_passes(target)
    if pipeline.is_stock or "texture" not in target.keys:
        return [], passes
    end = 1 + max(n for n, transform in enumerate(passes) if transform.info.name == _LEGALIZE)
    return passes[:end], passes[end:]


def lower(module: Any, pipeline: Pipeline, target: Any, trace: Trace) -> Any:
    """The first half of `tvm.compile`, which leaves nothing but code to generate."""
    trace.stage = "lowering"
    trace.announce()
    instrument = trace.instrument(pipeline.without if pipeline.is_stock else ())
    weights = (module["main"].attrs or {}).get("params", ()) if "main" in module else ()
    if weights:
        module = module.clone()
        module["main"] = module["main"].without_attr("params")
    with tvm.transform.PassContext(instruments=[instrument]), target:
        module = _lowering(pipeline, target)(module)
    return _with_weights(module, weights) if weights else module


def _with_weights(lowered: Any, weights: Sequence[Any]) -> Any:
    """Under `keep_params_in_input`, the weights are `main`'s last parameters.

    They are filled in after the last pass, so that every build takes only the model's inputs.
    """
    main = lowered["main"]
    inputs, kept = list(main.params)[: -len(weights)], list(main.params)[-len(weights) :]
    constants = [relax.const(weight, str(weight.dtype)) for weight in weights]
    given = relax.BindingBlock(list(map(relax.VarBinding, kept, constants)))
    body = relax.SeqExpr([given, *main.body.blocks], main.body.body)
    filled = relax.Function(inputs, body, main.ret_ty, main.is_pure, main.attrs)
    lowered["main"] = relax.BlockBuilder(lowered).normalize(filled)
    return lowered


def generate(lowered: Any, target: Any, trace: Trace) -> Any:
    """The second half of `tvm.compile`, which gives the executable."""
    trace.stage = "codegen"
    trace.announce()
    with tvm.transform.PassContext(instruments=[trace.instrument()]):
        return tvm.compile(lowered, target, relax_pipeline=None)


def _lowering(pipeline: Pipeline, target: Any) -> Any:
    if "gpu" not in target.keys:
        return relax.get_pipeline("default")
    if pipeline.is_stock and DLIGHT not in pipeline.without:
        try:
            return relax.get_default_pipeline(target)
        except (ValueError, AttributeError):
            return relax.get_pipeline("default")
    stages = _gpu_stages(target)
    schedule = _split_at_textures(pipeline, target)[1]
    if pipeline.is_stock:
        schedule = stages.library_dispatch_passes(target) + schedule
    else:
        schedule = [p for p in schedule if p.info.name not in _FOLDING_AND_FUSING]
    if DLIGHT in pipeline.without:
        plain = import_module("tvm.s_tir.transform").DefaultGPUSchedule()
        schedule = [plain if p.info.name == SCHEDULING else p for p in schedule]
    elif target.kind.name == "opencl":
        schedule = [
            within_work_group(p, target) if p.info.name == SCHEDULING else p for p in schedule
        ]
    rest = stages.dataflow_lower_passes(target) + stages.finalize_passes(target)
    return tvm.transform.Sequential(schedule + rest)


def _gpu_stages(target: Any) -> Any:
    """The Python module with the stages of TVM's default pipeline.

    TVM exports it for only some targets.
    """
    own = [name for name in ("cuda", "rocm") if name == target.kind.name]
    own += ["adreno"] if target.kind.name == "opencl" and "adreno" in target.keys else []
    return import_module(f"tvm.relax.backend.{own[0] if own else 'gpu_generic'}.pipeline")
