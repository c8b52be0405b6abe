"""Creates a model's inputs, and computes its reference outputs."""

import contextlib
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from tvm_harness.compare.outputs import about_random
from tvm_harness.core.errors import InfrastructureError, UsageError
from tvm_harness.core.model import ModelInfo
from tvm_harness.core.reference import STORED_OUTPUTS, STORED_SLACK, InputSet, Reference
from tvm_harness.in_onnx.inputs.domains import Domains
from tvm_harness.in_onnx.inputs.feeding import check_memory, feeds_for, plan_for
from tvm_harness.in_onnx.inputs.sizing import is_emptied, workable_plan
from tvm_harness.in_onnx.inputs.user_inputs import Given, read_given
from tvm_harness.in_onnx.inputs.uses import Uses
from tvm_harness.in_onnx.models.graphs import declare, expose_top_k
from tvm_harness.in_onnx.models.loading import load_model
from tvm_harness.in_onnx.reference.randomness import random_outputs
from tvm_harness.in_onnx.reference.references import ReferenceRunner
from tvm_harness.in_onnx.reference.runtime import ReferenceFailed
from tvm_harness.in_onnx.reference.stored import check_stored, stored_for
from tvm_harness.in_onnx.reference.upgrading import without_functions
from tvm_harness.inputs.sizes import SizePlan, dim_option, shape_options
from tvm_harness.store.files import shown
from tvm_harness.store.input_sets import input_set_paths
from tvm_harness.wire import tensors
from tvm_harness.wire.tensors import Value
from tvm_harness.workers.reference import jobs
from tvm_harness.workers.reference.criteria import criteria_for, groups_of, has_loose_shapes


@dataclass(frozen=True)
class _ReferenceRun:
    plan: SizePlan
    feeds: dict[str, Value]
    outputs: list[Value]
    refused: ReferenceFailed | None
    seconds: float


def compute(job: jobs.ComputeReference) -> Reference:
    spec, file, info = job.spec, job.file, job.info
    model, warnings = load_model(file), list[str]()
    sets = read_given(spec, info.inputs)
    paths: list[Path | None] = [*input_set_paths(spec)] or [None]
    plans = [plan_for(spec, info, job.sizes, given, warnings) for given in sets]
    for plan in plans:
        check_memory(spec, info, plan, job.memory)
    declare(model, plans[0].declared)
    stored = [stored_for(model, *pair, warnings) for pair in zip(paths, sets, strict=True)]
    axes, random = expose_top_k(model, groups_of(spec.manifest)), set[str]()
    # Outputs that came with the model are better evidence than a fallback reference.
    can_use_stored = not axes and all(len(each) == len(info.outputs) for each in stored)
    runner, stand_in, seconds = ReferenceRunner(model, file.parent), None, []
    was_searched, dispute = False, ""
    for index, (given, plan) in enumerate(zip(sets, plans, strict=True)):
        tried = _try(job, model, runner, given, plan)
        if _may_be_the_guess(tried, info) and (found := workable_plan(job, model, given, plan, {})):
            tried, was_searched = _try(job, model, runner, given, found), was_searched or not index
        plans[index], inputs, outputs = tried.plan, list(tried.feeds.values()), tried.outputs
        if tried.refused and not (tried.refused.lacks_kernel and can_use_stored):
            raise _explained(tried.refused, job, given, plan, _blames_values(tried, runner))
        refusal = str(tried.refused or runner.refusal)
        random |= random_outputs(model, tried.feeds)
        seconds.append(tried.seconds)
        if refusal and can_use_stored:
            outputs, stand_in = [stored[index][name][0] for name in info.outputs], STORED_OUTPUTS
        else:
            stand_in = runner.stand_in
            criteria = criteria_for(spec.manifest, info, axes, random, STORED_SLACK)
            source = (stand_in or "onnxruntime", job.allowance_seconds)
            found_here = check_stored(stored[index], criteria, file, inputs, outputs, *source)
            dispute = dispute or found_here
        tensors.write(InputSet.in_folder(job.folder, index).inputs, inputs)
        tensors.write(InputSet.in_folder(job.folder, index).expected, outputs)
    plan = plans[0]
    guesses = ", ".join(f"{name}={plan.dims[name]}" for name in plan.guessed)
    notes = [f"guessed {guesses}; choose with --dim or --shape"] if guesses else []
    if was_searched:
        found_sizes = dim_option({name: plan.dims[name] for name in plan.guessed})
        notes = [f"the model rejected the first guess, but takes {found_sizes}"]
    notes += [f"the reference is {stand_in}, since onnxruntime says: {refusal}"] if stand_in else []
    if dispute:
        stand_in = STORED_OUTPUTS
        warnings.append(f"the references disagree at {dispute}; {stand_in} match the evaluator")
    warnings += map(about_random, sorted(random))
    return Reference(
        input_sets=tuple(
            (p.name if p else "", s.shapes, s.dims) for p, s in zip(paths, plans, strict=True)
        ),
        declared=plan.declared,
        generated=tuple(each.name for each in info.inputs if each.name not in sets[0]),
        seconds=seconds[0],
        shape_options=tuple(shape_options(info.inputs, plan)),
        guessed=plan.guessed,
        notes=tuple(notes),
        warnings=tuple(dict.fromkeys(warnings)),
        top_k_axes=axes,
        random_outputs=tuple(sorted(random)),
        stand_in=stand_in,
    )


def _try(
    job: jobs.ComputeReference,
    model: onnx.ModelProto,
    runner: ReferenceRunner,
    given: Given,
    plan: SizePlan,
) -> _ReferenceRun:
    feeds = feeds_for(job.spec, model, job.info, given, plan, job.seed)
    stated = {*given, *(name for name, rule in job.spec.manifest.inputs.items() if rule.range)}
    free = Uses(model, plan.shapes).unconstrained(
        i for i in job.info.inputs if i.name not in stated
    )
    with contextlib.suppress(ReferenceFailed):  # the run below reports it
        feeds = Domains(without_functions(model), job.file.parent, free).fitted(feeds)
    start = time.process_time()
    try:
        return _ReferenceRun(plan, feeds, runner.run(feeds), None, time.process_time() - start)
    except ReferenceFailed as refused:
        return _ReferenceRun(plan, feeds, [], refused, time.process_time() - start)


def _may_be_the_guess(tried: _ReferenceRun, info: ModelInfo) -> bool:
    if tried.refused:
        return bool(tried.plan.guessed) and tried.refused.node is not None
    return bool(tried.plan.guessed) and is_emptied(tried.outputs) and not has_loose_shapes(info)


def _blames_values(tried: _ReferenceRun, runner: ReferenceRunner) -> bool:
    """False if onnxruntime refuses inputs of zeros and of ones in the very same words."""
    for number in (0, 1):
        feeds = {
            name: np.full_like(value, number) if isinstance(value, np.ndarray) else value
            for name, value in tried.feeds.items()
        }
        try:
            runner.run(feeds)
        except ReferenceFailed as refused:
            if str(refused) == str(tried.refused):
                continue
        return True
    return False


def _explained(
    error: ReferenceFailed,
    job: jobs.ComputeReference,
    given: Given,
    plan: SizePlan,
    blames_values: bool,
) -> Exception:
    """Blame the model or its inputs if they are invalid, and onnxruntime only otherwise."""
    spec, inputs, where = job.spec, job.info.inputs, shown(job.spec.path)
    if error.lacks_memory:
        return InfrastructureError(f"there is not enough memory for the reference: {error}")
    if cause := _why_invalid(job.file):
        return UsageError(f"{where}: not a valid ONNX model: {cause}")
    has_fixed_sizes = not plan.dims and all(each.dims is not None for each in inputs)
    if error.lacks_kernel or (has_fixed_sizes and not blames_values):
        return error
    causes, advice = [], []
    if plan.guessed and error.node is not None:
        guesses = ", ".join(f"{name}={plan.dims[name]}" for name in plan.guessed)
        causes.append(f"the guess {guesses} and the sizes around it")
        advice.append(f"give the real sizes in {dim_option(dict.fromkeys(plan.guessed, 'N'))}")
    whole = [repr(each.name) for each in inputs if "int" in each.dtype and each.name not in given]
    if whole and blames_values:
        file = f"{spec.path.stem}.inputs.json"
        causes.append("the generated inputs")
        advice.append(f"give {', '.join(whole)} a range in a manifest, or values in {file}")
    if causes and (plan.guessed or not (job.sizes.dims or job.sizes.shapes)):
        refused, remedy = ", or ".join(causes), "; or ".join(advice)
        return UsageError(f"{where}: onnxruntime refuses {refused}; {remedy}\n{error}")
    origins = [origin for _, origin in given.values()]
    if spec.manifest.inputs or spec.manifest.dims:
        origins.append(where)
    if job.sizes.label:
        origins.append(f"{where} with {job.sizes.label}")
    if origins:
        named = " and ".join(dict.fromkeys(origins))
        refusal = "; if the sizes are right, ".join(
            ["onnxruntime rejects these inputs or sizes", *advice]
        )
        return UsageError(f"{named}: {refusal}\n{error}")
    return error


def _why_invalid(file: Path) -> str | None:
    try:
        onnx.checker.check_model(str(file))
    except onnx.checker.ValidationError as error:
        cause = " ".join(str(error).split())[:300]
        # Neither problem stops onnxruntime or TVM from running a model.
        is_formality = "ir_version" in cause or "Field 'shape' of 'type' is required" in cause
        return None if is_formality else cause
    return None
