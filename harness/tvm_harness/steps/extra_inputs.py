"""Adds generated input sets to those that a model has."""

from pathlib import Path

from msgspec.structs import replace

from tvm_harness.core.model import ModelInfo, ModelSpec
from tvm_harness.core.reference import STORED_OUTPUTS, ExtraInputs, InputSet, Reference
from tvm_harness.steps.session import Session
from tvm_harness.wire.build_spec import BoundModel
from tvm_harness.wire.words import shortened
from tvm_harness.wire.worker_errors import Cause
from tvm_harness.workers.reference.criteria import groups_of
from tvm_harness.workers.reference.jobs import VaryInputs
from tvm_harness.workers.worker import LazyWorker, WorkerFailed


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
    count, budget = settings.input_sets, settings.input_sets_budget
    can_vary = bool(reference.generated) and count > 1
    is_of_use = can_vary or "If" in info.operators or info.precision == "float16"
    if not is_of_use or reference.stand_in == STORED_OUTPUTS:
        return (), ExtraInputs()
    if reference.seconds > budget:
        slow = f"the reference alone takes more than {budget:g} s (input-sets-budget)"
        return (), ExtraInputs(notes=(f"no further input sets: {slow}",) if can_vary else ())
    ranges = {name: rule.range for name, rule in spec.manifest.inputs.items() if rule.range}

    def vary(folder: Path) -> ExtraInputs:
        what = (model, info, groups_of(spec.manifest), sets, reference.generated, ranges)
        how = (Path(spec.name).stem, session.config.seed, count, budget, folder)
        return worker.call(VaryInputs(*what, *how))

    try:
        entry = session.cache.get("more-inputs", (reference_key, count, budget), ExtraInputs, vary)
    except WorkerFailed as failed:
        if failed.worker_error.cause in (Cause.HARNESS, Cause.MACHINE):
            raise
        why = shortened(failed.worker_error.text, 200)
        return (), ExtraInputs(
            warnings=(f"no further input sets, since onnxruntime failed: {why}",)
        )
    added = []
    for index, (name, is_optional) in enumerate(entry.value.input_sets):
        files = InputSet.in_folder(entry.folder, index)
        first = replace(sets[0], inputs=files.inputs, expected=files.expected)
        added.append(replace(first, name=name, is_added=True, is_optional=is_optional))
    return tuple(added), entry.value
