"""Exports the graph that passed, and a script that builds and checks it."""

import dataclasses
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from tvm_harness.compare.second_opinion import Opinion, judge_build, opinion_as_values
from tvm_harness.compare.spread import Noise, noise_as_values
from tvm_harness.core.assessment import Assessment
from tvm_harness.core.case import Level
from tvm_harness.core.errors import InfrastructureError, UsageError
from tvm_harness.core.model import ModelSpec
from tvm_harness.core.reference import InputSet
from tvm_harness.core.units import slug
from tvm_harness.standalone.inline_source import standalone
from tvm_harness.standalone.pipeline_files import pipeline_files
from tvm_harness.standalone.rendering import build_context, render
from tvm_harness.steps.compare import noise_of, opinion_on
from tvm_harness.steps.execute import execute
from tvm_harness.steps.prepare import PreparedModel
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import Variation
from tvm_harness.store import files
from tvm_harness.store.input_sets import owners_of_inputs
from tvm_harness.store.output_folders import OutputFolder
from tvm_harness.store.tuning_folders import record_files
from tvm_harness.wire import tensors
from tvm_harness.wire.archives import foreign_dtypes, write_archive
from tvm_harness.wire.build_spec import APPLY_DATABASE
from tvm_harness.wire.runs import ModelRun
from tvm_harness.wire.tensors import Value
from tvm_harness.workers.log import Log
from tvm_harness.workers.reference.jobs import WriteBound
from tvm_harness.workers.worker import LazyWorker

_SCRIPT, _CHECKER, _CHECKS = "build.py", "build_checks.py", "checks.npz"
RECORDS = "tuning"
_PACKAGE = "tvm_harness.assess"
_NOISY_RUNS = 16


def export_name(spec: ModelSpec) -> str:
    """A manifest is matched to its model by name, so a model's file keeps its own."""
    source = spec.manifest.source
    return (
        slug(spec.name) if source.builder or source.is_download else owners_of_inputs(spec)[-1].stem
    )


def export_folder(spec: ModelSpec, results: Path, out: Path | None) -> OutputFolder:
    """Refuse before the work starts, if the export would replace a file of the user's."""
    own = (export_name(spec) + suffix for suffix in (".onnx", ".toml", ".inputs.npz"))
    names = [_SCRIPT, _CHECKER, _CHECKS, *own]
    if out is None:
        path = files.ignored_folder(results / "assess") / slug(spec.name)
        return OutputFolder.first_free(path, names, spec.key)
    if any(path.parent.resolve() == out.resolve() for path in owners_of_inputs(spec)):
        raise UsageError(f"--out={out}: the model itself is there; give a separate folder")
    folder = OutputFolder(out, spec.key)
    folder.check(names)
    return folder


def export_build(
    session: Session, found: Assessment, best: Variation, folder: OutputFolder, part: Path
) -> Assessment:
    """`part` is the subfolder for this set of sizes."""
    model, level = best.model, best.case.level
    name = f"{export_name(best.case.model)}.onnx"
    own = pipeline_files(session, best.case, model, (_SCRIPT, _CHECKER, _CHECKS, name))
    own_folder = own.folder
    target = session.target_of(best.case)
    changed_by = best.seen.changed_by
    context = build_context(session, best.case, model)
    records = _records_of(level, own_folder)
    is_own = level.has_functions or context["own_code"] or level.applies_database
    needs_our_lowering = target.backend.has_own_pipeline or level.is_stock
    is_plain = not (needs_our_lowering or is_own or model.bound.importer)
    passes = [
        dataclasses.replace(call, args=(RECORDS,)) if call.name == APPLY_DATABASE else call
        for call in context["passes"]
        if not (is_plain and call.only_with) or call.name in changed_by
    ]
    context |= {
        "file": name,
        "own_folder": own_folder,
        "is_plain": is_plain,
        "passes": passes,
        "empty": {name: list(shape) for name, shape in model.bound.shapes.items() if 0 in shape},
    }
    script = render(_PACKAGE, _SCRIPT, context)
    with session.log_for(best.case) as log, tempfile.TemporaryDirectory() as scratch:
        checks = dict(_checks(session, best, log))
        with session.reference_worker(log) as worker:
            worker.call(WriteBound(model.bound, model.input_sets[0].expected, Path(scratch, name)))
        about: dict[str, object] = {"criteria": model.criteria, "dtypes": foreign_dtypes(checks)}
        about["cpu_features"] = target.cpu_features
        contents: dict[str, str | Path] = {
            **own.paths,
            **records,
            **{path.name: path for path in Path(scratch).iterdir()},
            _SCRIPT: script if is_plain else standalone(script, set_up=context["set_up"]),
            _CHECKER: standalone(render(_PACKAGE, _CHECKER, about)),
        }
        for file, content in contents.items():
            folder.write(str(part / file), content)
    with folder.replacing(str(part / _CHECKS)) as archive:
        write_archive(archive, checks)
    return replace(
        found,
        model=str(folder.path / part / name),
        script=str(folder.path / part / _SCRIPT),
        records=str(folder.path / part / own_folder / RECORDS) if records else None,
        own_files=own.listing,
    )


def _records_of(level: Level, own_folder: str) -> dict[str, Path]:
    """The files of the tuning database that the level applies, by their names in the export."""
    paths = record_files(Path(level.database)) if level.database else []
    return {str(Path(own_folder, RECORDS, path.name)): path for path in paths}


def _checks(session: Session, best: Variation, log: Log) -> Iterator[tuple[str, Value]]:
    """For each input set: everything that the comparison needs, except TVM's outputs."""
    model = replace(best.model, input_sets=tuple(each.input_set for each in best.seen.comparisons))
    assert best.seen.build is not None
    no_worker = LazyWorker(lambda: session.tvm.worker(log, session.config.limits))
    unhurried = replace(session, input_sets_deadline=math.inf)
    execution = execute(unhurried, best.case, model, best.seen.build, log, no_worker)
    if execution.stop is not None:
        raise InfrastructureError(
            f"it passed, but failed to run later: {execution.stop.failure.message}"
        )
    for number, input_set in enumerate(model.input_sets):
        runs = [run for index, run in execution.runs if index == number]
        for name, value in _checks_of_set(session, model, input_set, runs, log).items():
            yield f"{number}/{name}", value


def _checks_of_set(
    session: Session, model: PreparedModel, input_set: InputSet, runs: list[ModelRun], log: Log
) -> dict[str, Value]:
    """The comparison is repeated, to see how much noise and which second opinion it needs."""
    source = (model.original.path, model.original.digest)
    expected = tensors.read(input_set.expected)
    about = (session, model.criteria, source, input_set.inputs, log)
    noises = [noise_of(*about, _NOISY_RUNS)]
    opinions = list[Opinion]()

    def measure(count: int) -> Noise | str:
        noises.append(noise_of(*about, max(count, _NOISY_RUNS)))
        return noises[-1]

    def ask() -> Opinion:
        opinions.append(opinion_on(*about))
        return opinions[-1]

    if (judgement := judge_build(model.criteria, runs, expected, measure, ask)).aspect:
        raise InfrastructureError(f"it passed, but was wrong when run again: {judgement.message}")
    noise = max(noises, key=lambda each: 0 if isinstance(each, str) else each.runs)
    return {
        "inputs": tensors.read(input_set.inputs),
        "outputs": expected,
        "noise": np.array(noise) if isinstance(noise, str) else noise_as_values(noise),
        "opinion": opinion_as_values(opinions[0]) if opinions else None,
    }
