"""Exports what one deploys, the graph that passed, and a script that rebuilds and checks it."""

import dataclasses
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.assess.checked_runs import CheckedSet, stored_checks
from tvm_harness.assess.deployment import DEPLOYED_FILES, LOADER, gather_deployment, library_name
from tvm_harness.assess.description import description_of
from tvm_harness.assess.loader_check import check_loaders
from tvm_harness.core.assessment import Assessment
from tvm_harness.core.case import Level
from tvm_harness.core.errors import InfrastructureError, UsageError
from tvm_harness.core.model import ModelSpec
from tvm_harness.core.units import slug
from tvm_harness.standalone.inline_source import standalone
from tvm_harness.standalone.pipeline_files import pipeline_files
from tvm_harness.standalone.rendering import build_context, render
from tvm_harness.steps.failures import Stop
from tvm_harness.steps.session import Session
from tvm_harness.steps.tooling import choose_tooling
from tvm_harness.steps.variations import Variation
from tvm_harness.store import files
from tvm_harness.store.input_sets import owners_of_inputs
from tvm_harness.store.output_folders import OutputFolder
from tvm_harness.store.tuning_folders import record_files
from tvm_harness.wire.archives import foreign_dtypes, write_archive
from tvm_harness.wire.build_spec import APPLY_DATABASE
from tvm_harness.workers.reference.jobs import WriteBound

_SCRIPT, _CHECKER, _CHECKS = "build.py", "build_checks.py", "checks.npz"
RECORDS = "tuning"
_PACKAGE = "tvm_harness.assess"


def export_name(spec: ModelSpec) -> str:
    """A manifest is matched to its model by name, so a model's file keeps its own."""
    source = spec.manifest.source
    return (
        slug(spec.name) if source.builder or source.is_download else owners_of_inputs(spec)[-1].stem
    )


def export_folder(spec: ModelSpec, results: Path, out: Path | None) -> OutputFolder:
    """Refuse before the work starts, if the export would replace a file of the user's."""
    stem = export_name(spec)
    names = [*_fixed_names(stem), f"{stem}.toml", f"{stem}.inputs.npz"]
    if out is None:
        path = files.ignored_folder(results / "assess") / slug(spec.name)
        return OutputFolder.first_free(path, names, spec.key)
    if any(path.parent.resolve() == out.resolve() for path in owners_of_inputs(spec)):
        raise UsageError(f"--out={out}: the model itself is there; give a separate folder")
    folder = OutputFolder(out, spec.key)
    folder.check(names)
    return folder


def _fixed_names(stem: str) -> tuple[str, ...]:
    return (_SCRIPT, _CHECKER, _CHECKS, f"{stem}.onnx", library_name(stem), *DEPLOYED_FILES)


def export_build(
    session: Session,
    found: Assessment,
    passed: Sequence[Variation],
    checked: Sequence[CheckedSet],
    folder: OutputFolder,
    part: Path,
) -> Assessment:
    """`passed` is the build, then the same at other sizes. `part` is the subfolder for it."""
    best = passed[0]
    stem = export_name(best.case.model)
    description = description_of(session, best, library_name(stem))
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        gather_deployment(session, best, description, checked[0], scratch)
        loaders, limits = check_loaders(session, passed, scratch, description)
        for file in (description.library, *DEPLOYED_FILES):
            folder.write(str(part / file), scratch / file)
    found = replace(
        found,
        library=str(folder.path / part / description.library),
        loader=str(folder.path / part / LOADER),
        checked_loaders=loaders,
        limits=(*found.limits, *limits),
    )
    return _export_sources(session, found, best, checked, folder, part)


def _export_sources(
    session: Session,
    found: Assessment,
    best: Variation,
    checked: Sequence[CheckedSet],
    folder: OutputFolder,
    part: Path,
) -> Assessment:
    model, stem = best.model, export_name(best.case.model)
    own = pipeline_files(session, best.case, model, _fixed_names(stem))
    records = _records_of(best.case.level, own.folder)
    checks = dict(stored_checks(checked))
    with session.log_for(best.case) as log, tempfile.TemporaryDirectory() as scratch:
        graph = Path(scratch, f"{stem}.onnx")
        with session.reference_worker(log) as worker:
            worker.call(WriteBound(model.bound, model.input_sets[0].expected, graph))
        contents: dict[str, str | Path] = {
            **own.paths,
            **records,
            **{path.name: path for path in Path(scratch).iterdir()},
            _SCRIPT: _build_script(session, best, stem, own.folder),
            _CHECKER: _checker(session, best, foreign_dtypes(checks)),
        }
        for file, content in contents.items():
            folder.write(str(part / file), content)
    with folder.replacing(str(part / _CHECKS)) as archive:
        write_archive(archive, checks)
    return replace(
        found,
        model=str(folder.path / part / graph.name),
        script=str(folder.path / part / _SCRIPT),
        records=str(folder.path / part / own.folder / RECORDS) if records else None,
        own_files=own.listing,
    )


def _build_script(session: Session, best: Variation, stem: str, own_folder: str) -> str:
    model, level = best.model, best.case.level
    context = build_context(session, best.case, model)
    is_own = level.has_functions or context["own_code"] or level.applies_database
    needs_our_lowering = session.backend_of(best.case).has_own_pipeline or level.is_stock
    is_plain = not (needs_our_lowering or is_own or model.bound.importer)
    passes = [
        dataclasses.replace(call, args=(RECORDS,)) if call.name == APPLY_DATABASE else call
        for call in context["passes"]
        if not (is_plain and call.only_with) or call.name in best.seen.changed_by
    ]
    context |= {
        "file": f"{stem}.onnx",
        "library": library_name(stem),
        # The library must fit its description, whichever GPU the script finds.
        "target": context["target"] | ({"arch": best.seen.arch} if best.seen.arch else {}),
        "own_folder": own_folder,
        "is_plain": is_plain,
        "passes": passes,
        "empty": {name: list(shape) for name, shape in model.bound.shapes.items() if 0 in shape},
    }
    script = render(_PACKAGE, _SCRIPT, context)
    return script if is_plain else standalone(script, set_up=context["set_up"])


def _checker(session: Session, best: Variation, dtypes: dict[str, str]) -> str:
    tooling = choose_tooling(session, best.case, False)
    if isinstance(tooling, Stop):
        raise InfrastructureError(tooling.failure.message)
    linker, nvcc = tooling.linking.linker, tooling.linking.nvcc
    context = {
        "criteria": best.model.criteria,
        "dtypes": dtypes,
        "cpu_features": session.target_of(best.case).cpu_features,
        "linker": linker and (_as_typed(linker[0]), *linker[1:]),
        "nvcc": nvcc and dataclasses.replace(nvcc, path=_as_typed(nvcc.path)),
        "weight_bytes": best.model.original.weight_bytes,
    }
    return standalone(render(_PACKAGE, _CHECKER, context))


def _as_typed(program: str) -> str:
    """A program on the PATH is named without its folder, which another machine may lack."""
    return Path(program).name if shutil.which(Path(program).name) == program else program


def _records_of(level: Level, own_folder: str) -> dict[str, Path]:
    """The files of the tuning database that the level applies, by their names in the export."""
    paths = record_files(Path(level.database)) if level.database else []
    return {str(Path(own_folder, RECORDS, path.name)): path for path in paths}
