"""Adds generated input sets to those that a model has."""

import dataclasses
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.core.evidence import Part, Unchecked
from tvm_harness.core.model import ModelInfo, ModelSpec
from tvm_harness.core.reference import (
    STORED_OUTPUTS,
    ExtraInputs,
    InputSet,
    Reference,
    extra_set_name,
)
from tvm_harness.core.settings import Settings
from tvm_harness.steps.session import Session
from tvm_harness.wire.build_spec import BoundModel
from tvm_harness.wire.words import shortened
from tvm_harness.wire.worker_errors import Cause
from tvm_harness.workers.reference.criteria import groups_of
from tvm_harness.workers.reference.jobs import VaryInputs
from tvm_harness.workers.worker import OUT_OF_MEMORY, LazyWorker, WorkerFailed


def added_input_sets(
    session: Session,
    spec: ModelSpec,
    model: BoundModel,
    info: ModelInfo,
    sets: tuple[InputSet, ...],
    reference: Reference,
    reference_key: object,
    worker: LazyWorker,
) -> tuple[tuple[InputSet, ...], ExtraInputs]:
    """Even if no input can vary, this warns about branches not taken and about overflows."""
    settings = session.config.project.settings
    count = settings.input_sets
    budget = session.input_sets_budget
    more = ExtraInputs()
    can_vary = bool(reference.generated) and count > 1
    is_of_use = can_vary or "If" in info.operators or info.precision == "float16"
    if not is_of_use or reference.stand_in == STORED_OUTPUTS:
        return (), ExtraInputs()
    if reference.seconds > budget:
        # Large values show more faults than any other set, so a slow model still gets them.
        count = min(count, 2 if budget else 1)
        names = [extra_set_name(n) for n in range(count, settings.input_sets) if can_vary]
        why = f"not run with {' or '.join(names)}, which would have taken too long"
        why += f" ({session.name_of_input_sets_budget})"
        unchecked = tuple(Unchecked(Part.INPUT_SET, name, why, is_needed=True) for name in names)
        more = ExtraInputs(unchecked=unchecked, notes=(why,) if names else ())
        if not budget:
            return (), more
    seconds = settings.input_sets_budget or Settings().input_sets_budget
    ranges = {name: rule.range for name, rule in spec.manifest.inputs.items() if rule.range}

    def vary(folder: Path) -> tuple[ExtraInputs, str]:
        what = (model, info, groups_of(spec.manifest), sets, reference.generated, ranges)
        how = (Path(spec.name).stem, session.config.seed, count, seconds, folder)
        return _without_runaways(worker, VaryInputs(*what, *how)), session.run_id

    def is_current(value: tuple[ExtraInputs, str]) -> bool:
        return not value[0].was_cut_short or value[1] == session.run_id

    try:
        key = (reference_key, count, seconds)
        entry = session.cache.get("more-inputs", key, tuple[ExtraInputs, str], vary, is_current)
    except WorkerFailed as failed:
        if failed.worker_error.cause in (Cause.HARNESS, Cause.MACHINE):
            raise
        why = "no further input sets, since onnxruntime failed: "
        why += shortened(failed.worker_error.text, 200)
        names = [extra_set_name(n) for n in range(1, settings.input_sets) if can_vary]
        unchecked = tuple(Unchecked(Part.INPUT_SET, name, why, is_needed=True) for name in names)
        return (), ExtraInputs(unchecked=unchecked, warnings=(why,))
    made = entry.value[0]
    added = []
    for index, (name, is_optional) in enumerate(made.input_sets):
        files = InputSet.in_folder(entry.folder, index)
        first = replace(sets[0], inputs=files.inputs, expected=files.expected)
        added.append(replace(first, name=name, is_added=True, is_optional=is_optional))
    remarks = {"unchecked": made.unchecked + more.unchecked, "notes": made.notes + more.notes}
    return tuple(added), replace(made, **remarks)


def _without_runaways(worker: LazyWorker, job: VaryInputs) -> ExtraInputs:
    """If the worker is stopped, the job is repeated without the set that it was running."""
    while True:
        try:
            return worker.call(job)
        except WorkerFailed as failed:
            error = failed.worker_error
            if error.at.node is None or not (error.how == "stalled" or error.kind == OUT_OF_MEMORY):
                raise
            job = dataclasses.replace(job, skipped=(*job.skipped, error.at.node))
