"""Takes a module through a level's passes, the target's lowering, and code generation."""

from collections.abc import Sequence

import tvm
from tvm import IRModule, relax
from tvm.target import Target

from tvm_harness.in_tvm.backends.table import lowering_of
from tvm_harness.in_tvm.compiler.passes import EVERY_PASS, apply_pass
from tvm_harness.in_tvm.compiler.scheduled_kernels import compile_module
from tvm_harness.in_tvm.compiler.tracing import Trace
from tvm_harness.wire.build_spec import LEGALIZE, SUMS_TO_RANGES, PassCall, Pipeline


def optimise(module: IRModule, pipeline: Pipeline, target: Target, trace: Trace) -> IRModule:
    """The module after the level's passes."""
    lowering = lowering_of(pipeline, target)
    # On a GPU, the first step of lowering replaces each CumSum with TVM's own kernels.
    early = [call for call in pipeline.passes if call.name == SUMS_TO_RANGES]
    calls = [call for call in pipeline.passes if call not in early]
    first = _first_to_legalise(calls)
    with target:
        for call in early:
            module = apply_pass(module, call, pipeline, target, trace)
        trace.stage = "lowering"
        module = lowering.before_the_level(module, trace)
        with tvm.transform.PassContext(opt_level=EVERY_PASS):
            trace.stage = "passes"
            for call in calls[:first]:
                module = apply_pass(module, call, pipeline, target, trace)
            trace.stage = "lowering"
            module = lowering.before_legalising(module, trace)
            trace.stage = "passes"
            for call in calls[first:]:
                module = apply_pass(module, call, pipeline, target, trace)
    return module


def _first_to_legalise(calls: Sequence[PassCall]) -> int:
    """A user's function may legalise too."""
    for index, call in enumerate(calls):
        if call.name == LEGALIZE or ":" in call.name:
            return index
    return len(calls)


def lower(module: IRModule, pipeline: Pipeline, target: Target, trace: Trace) -> IRModule:
    """The first half of `tvm.compile`, which leaves nothing but code to generate."""
    trace.stage = "lowering"
    trace.announce()
    instrument = trace.instrument(pipeline.without if pipeline.is_stock else ())
    weights = (module["main"].attrs or {}).get("params", ()) if "main" in module else ()
    if weights:
        module = module.clone()
        module["main"] = module["main"].without_attr("params")
    with tvm.transform.PassContext(instruments=[instrument]), target:
        module = lowering_of(pipeline, target).after_the_level()(module)
    return _with_weights(module, weights) if weights else module


def _with_weights(lowered: IRModule, weights: Sequence[tvm.runtime.Tensor]) -> IRModule:
    """Under `keep_params_in_input`, the weights are `main`'s last parameters.

    They are filled in after the last pass, so that every build takes only the model's inputs.
    """
    main = lowered["main"]
    inputs = list(main.params)[: -len(weights)]
    kept = list(main.params)[-len(weights) :]
    constants = [relax.const(weight, str(weight.dtype)) for weight in weights]
    given = relax.BindingBlock(list(map(relax.VarBinding, kept, constants)))
    body = relax.SeqExpr([given, *main.body.blocks], main.body.body)
    filled = relax.Function(inputs, body, main.ret_ty, main.is_pure, main.attrs)
    lowered["main"] = relax.BlockBuilder(lowered).normalize(filled)
    return lowered


def generate(lowered: IRModule, target: Target, trace: Trace) -> relax.VMExecutable:
    """The second half of `tvm.compile`, which gives the executable."""
    trace.stage = "codegen"
    trace.announce()
    return compile_module(lowered, target, [trace.instrument()], relax_pipeline=None)
