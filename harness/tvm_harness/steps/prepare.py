"""The first step: prepares the model, its inputs and its expected outputs."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from tvm_harness.compare.rules import Criteria, Rule
from tvm_harness.core.case import Case, Sizes
from tvm_harness.core.conformance import OperatorTest
from tvm_harness.core.errors import UsageError
from tvm_harness.core.evidence import Part, Unchecked
from tvm_harness.core.graph import Graph
from tvm_harness.core.model import BINDING_MODES, INLINING_MODES, Manifest, ModelInfo, ModelSpec
from tvm_harness.core.record import Record
from tvm_harness.core.reference import STORED_OUTPUTS, STORED_SLACK, InputSet, Reference
from tvm_harness.core.units import format_bytes
from tvm_harness.inputs.sizes import applied, symbols
from tvm_harness.steps.extra_inputs import added_input_sets
from tvm_harness.steps.failures import step
from tvm_harness.steps.importer_inputs import check_importers_inputs, with_importers_shapes
from tvm_harness.steps.model_files import MODEL, ModelFile, open_model
from tvm_harness.steps.session import Session
from tvm_harness.store.files import file_digest, shown
from tvm_harness.store.input_sets import input_files, input_set_paths
from tvm_harness.wire import tensors
from tvm_harness.wire.build_spec import BoundModel
from tvm_harness.wire.words import nearest
from tvm_harness.workers.log import Log
from tvm_harness.workers.reference import jobs
from tvm_harness.workers.reference.criteria import criteria_for, with_arithmetic
from tvm_harness.workers.worker import LazyWorker, WorkerFailed

_NOTABLE_GROWTH = 1.1
_SORTED = "the nodes were sorted first, because TVM's importer refuses nodes that are out of order"


class PreparedModel(Record, frozen=True):
    # The user's model, and the model that TVM imports. They differ under `--prepare`.
    original: ModelFile
    bound: BoundModel
    input_sets: tuple[InputSet, ...]
    criteria: Criteria
    # The sizes from the command line that apply to this model.
    sizes: Sizes = Sizes()
    # The options that would bind the sizes that were guessed.
    shape_options: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    # The reference that was used instead, if onnxruntime could not run the model.
    stand_in: str | None = None
    # Why the harness could not run a build of it.
    limit: str | None = None
    guessed: tuple[str, ...] = ()
    # The input sets that it should have had.
    unchecked: tuple[Unchecked, ...] = ()
    # A note that folding made the weights larger, if it did.
    growth: str | None = None
    # The symbolic sizes that the build takes only at a sum of the others, such as `past + seq`.
    equal_sizes: dict[str, str] = {}

    @property
    def dims(self) -> dict[str, int]:
        return self.input_sets[0].dims

    @property
    def is_symbolic(self) -> bool:
        return any(isinstance(dim, str) for shape in self.bound.shapes.values() for dim in shape)


@step
def prepare(session: Session, case: Case, log: Log) -> PreparedModel:
    return for_build(session, case, _for_any_build(session, case, log))


def for_build(session: Session, case: Case, model: PreparedModel) -> PreparedModel:
    """Add the importer, and fit the criteria to the case's arithmetic."""
    bound = dataclasses.replace(model.bound, importer=session.config.importer_of(case.model))
    criteria = with_arithmetic(model.criteria, session.arithmetic_of(case))
    return replace(model, bound=bound, criteria=criteria)


def _for_any_build(session: Session, case: Case, log: Log) -> PreparedModel:
    with session.reference_worker(log) as worker:
        if case.model.test is not None:
            return _operator_test(session, case.model.path, case.model.test, worker)
        opened = open_model(session, case.model, worker, log)
        original = _with_sorted_nodes(session, opened, worker)
        importer = session.config.importer_of(case.model)
        case = replace(case, model=with_importers_shapes(case.model, importer, original.info))
        given = given_inputs(case.model)
        original = _without_overridden_defaults(session, case.model, given, original, worker)
        _check_names(session, case, original.info)
        model = _with_reference(session, case, given, original, worker)
        if not opened.info.is_sorted:
            model = replace(model, notes=(*model.notes, _SORTED))
        check_importers_inputs(case.model, importer, original.info, model.input_sets)
        if case.prepare in BINDING_MODES:
            model = _with_shapes_bound(model, case.prepare)
        if case.prepare in INLINING_MODES:
            model = _rewritten(session, model, case.prepare == "fold", worker)
        if case.prepare == "repair" and model.is_symbolic:
            model = _repaired(session, model, worker)
        return model


@step
def trace_graph(session: Session, model: PreparedModel, inputs: InputSet, log: Log) -> Graph:
    """The graph that TVM is given, with each tensor's real shape."""
    job = jobs.TraceGraph(model.bound, inputs.inputs)
    with session.reference_worker(log) as worker:
        key = (session.onnx.versions, job)
        return session.cache.get("graphs", key, Graph, lambda _: worker.call(job)).value


@step
def correct_graph(
    session: Session, model: PreparedModel, inputs: InputSet, log: Log
) -> tuple[str, Graph] | None:
    """If ONNX's evaluator disagrees with onnxruntime: where, and the graph with its shapes."""
    seconds = session.config.project.settings.allowance_timeout
    with session.reference_worker(log) as worker:
        return worker.call(jobs.CorrectGraph(model.bound, inputs.inputs, seconds))


def given_inputs(spec: ModelSpec) -> object:
    """All the input values that the user supplies for a model, for use in a cache key."""
    sets = input_set_paths(spec)
    files = [
        # Only the folder of an input set says something about the inputs.
        (path.parent.name if path.parent in sets else "", path.name, file_digest(path))
        for path in input_files(spec)
    ]
    return repr(spec.manifest.inputs), [path.name for path in sets], files


def _with_sorted_nodes(session: Session, model: ModelFile, worker: LazyWorker) -> ModelFile:
    if model.info.is_sorted:
        return model

    def write(folder: Path) -> ModelInfo:
        return worker.call(jobs.WriteSorted(model.path, folder / MODEL))

    entry = session.cache.get("sorted", (session.onnx.versions, model.digest), ModelInfo, write)
    return ModelFile(entry.folder / MODEL, model.digest, entry.value)


def _without_overridden_defaults(
    session: Session, spec: ModelSpec, given: object, model: ModelFile, worker: LazyWorker
) -> ModelFile:
    """TVM treats an input with a default as a constant, so remove overridden defaults."""
    if not model.info.defaults or not (spec.manifest.inputs or input_set_paths(spec)):
        return model

    def drop(folder: Path) -> list[ModelInfo]:
        info = worker.call(jobs.DropDefaults(spec, model.path, folder / MODEL))
        return [info] if info else []

    key = (session.onnx.versions, model.digest, given)
    entry = session.cache.get("without-defaults", key, list[ModelInfo], drop)
    if not entry.value:
        return model
    digest = f"{model.digest}+{file_digest(entry.folder / MODEL)}"
    return ModelFile(entry.folder / MODEL, digest, entry.value[0])


def _with_reference(
    session: Session, case: Case, given: object, original: ModelFile, worker: LazyWorker
) -> PreparedModel:
    spec, manifest, info, config = case.model, case.model.manifest, original.info, session.config
    sizes = applied(case.sizes, info.inputs)

    def compute(folder: Path) -> Reference:
        how = (sizes, config.seed, config.limits.memory, config.project.settings.allowance_timeout)
        return worker.call(jobs.ComputeReference(spec, original.path, info, *how, folder))

    inputs = (spec.name, manifest.dims, given, sizes, config.seed)
    key = (session.onnx.versions, original.digest, inputs, manifest.comparators, manifest.outputs)
    entry = session.cache.get("references", key, Reference, compute)
    reference = entry.value
    bound = BoundModel(original.path, entry.value.declared)
    sets = tuple(
        replace(InputSet.in_folder(entry.folder, index), name=name, shapes=shapes, dims=dims)
        for index, (name, shapes, dims) in enumerate(reference.input_sets)
    )
    added, more = added_input_sets(session, spec, bound, info, sets, reference, key, worker)
    slack = STORED_SLACK if reference.stand_in == STORED_OUTPUTS else None
    return PreparedModel(
        original,
        bound,
        sets + added,
        criteria_for(manifest, info, reference.top_k_axes, reference.random_outputs, slack),
        sizes,
        reference.shape_options,
        reference.notes + more.notes,
        reference.warnings + more.warnings,
        reference.stand_in,
        guessed=reference.guessed,
        unchecked=more.unchecked,
    )


def _with_shapes_bound(model: PreparedModel, mode: str) -> PreparedModel:
    """Fix the shapes to those of the first input set, and drop the sets with other shapes."""
    shapes = model.input_sets[0].shapes
    binds = "folding binds" if mode == "fold" else "the build has"
    others = [each.name for each in model.input_sets if each.shapes != shapes]
    why = f"not run with {', '.join(others)}: {binds} the shapes of the first input set"
    return replace(
        model,
        bound=BoundModel(model.bound.file, dict(shapes)),
        input_sets=tuple(each for each in model.input_sets if each.shapes == shapes),
        warnings=(*model.warnings, why) if others else model.warnings,
        unchecked=(*model.unchecked, *(Unchecked(Part.INPUT_SET, name, why) for name in others)),
    )


def _rewritten(
    session: Session, model: PreparedModel, folds: bool, worker: LazyWorker
) -> PreparedModel:
    known, original = session.tvm.installation.operators, model.original

    def rewrite(folder: Path) -> jobs.Rewritten:
        return worker.call(jobs.Rewrite(model.bound, known, folds, folder / MODEL))

    key = (session.onnx.versions, original.digest, model.bound.shapes, known, folds)
    entry = session.cache.get("rewritten", key, jobs.Rewritten, rewrite)
    if not entry.value.is_changed:
        return model
    model = replace(model, bound=BoundModel(entry.folder / MODEL, model.bound.shapes))
    before, after = entry.value.weight_bytes
    if after <= _NOTABLE_GROWTH * before:
        return model
    grown = f"folding grew the weights from {format_bytes(before)} to {format_bytes(after)}"
    return replace(model, notes=(*model.notes, grown), growth=grown)


def _repaired(session: Session, model: PreparedModel, worker: LazyWorker) -> PreparedModel:
    def repair(folder: Path) -> list[jobs.Repaired]:
        repaired = worker.call(jobs.RepairSizes(model.bound, folder / MODEL))
        return [repaired] if repaired else []

    key = (session.onnx.versions, model.original.digest, model.bound)
    entry = session.cache.get("repaired", key, list[jobs.Repaired], repair)
    if not entry.value:
        return model
    bound = BoundModel(entry.folder / MODEL, entry.value[0].shapes)
    return replace(model, bound=bound, equal_sizes=entry.value[0].equal)


def _operator_test(
    session: Session, file: Path, test: OperatorTest, worker: LazyWorker
) -> PreparedModel:
    """ONNX supplies the expected outputs. onnxruntime is run only to see whether it agrees."""
    given = InputSet.in_folder(file.parent, 0)
    slack = (test.rtol, test.atol)
    try:
        job = jobs.ExamineOperatorTest(file.parent, Rule(also_within=slack))
        info, dissent = session.onnx.ask(job)
    except WorkerFailed as failed:
        info = worker.call(jobs.Inspect(file, file))
        dissent = failed.worker_error.text
    shapes = {i.name: i.dims for i in info.inputs if i.kind == "tensor" and i.dims is not None}
    criteria = dataclasses.replace(
        criteria_for(Manifest(), info, {}, (), slack), is_definitive=True
    )
    return PreparedModel(
        ModelFile(file, file_digest(file), info),
        BoundModel(file, shapes),
        (given,),
        criteria,
        notes=(f"onnxruntime disagrees with ONNX's expected outputs: {dissent}",)
        if dissent
        else (),
        limit=_limit_of(given),
    )


def _limit_of(given: InputSet) -> str | None:
    inputs = tensors.read(given.inputs)
    outputs = tensors.read(given.expected)
    for value in reversed([*inputs, *outputs]):
        if not isinstance(value, np.ndarray):
            continue
        if tensors.is_packed(value) or value.dtype.kind in "OUS":
            what = "strings" if value.dtype.kind in "OUS" else value.dtype.name
            return f"the harness cannot exchange {what} with TVM"
    if not all(isinstance(value, np.ndarray) for value in inputs):
        what = "a sequence or an empty optional"
        return f"the harness cannot pass {what} to an input that TVM declares a tensor"
    return None


def _check_names(session: Session, case: Case, info: ModelInfo) -> None:
    """Check that every name in the manifest and on the command line exists in the model."""
    manifest = case.model.manifest
    inputs = [i.name for i in info.inputs]
    dims = symbols(info.inputs)
    compared = [name for comparator in manifest.comparators for name in comparator.outputs]
    _require(case.model, "", "input", manifest.inputs, inputs)
    _require(case.model, "", "output", [*manifest.outputs, *compared], list(info.outputs))
    for stated in (manifest.dims, *manifest.sizes):
        _require(case.model, "", "dimension", stated, dims)
    elsewhere = session.sizes_in_use
    flag = "--sizes: " if session.config.options.sizes else "--dim: "
    _require(case.model, flag, "dimension", sorted(case.sizes.dims.keys() - elsewhere), dims)
    _require(case.model, "--shape: ", "input", sorted(case.sizes.shapes.keys() - elsewhere), inputs)


def _require(
    spec: ModelSpec, option: str, what: str, names: Iterable[str], known: list[str]
) -> None:
    for name in names:
        if name not in known:
            cause = f"{option}the model has no {what} {name!r}; {nearest(name, known)}"
            raise UsageError(f"{shown(spec.path)}: {cause}")
