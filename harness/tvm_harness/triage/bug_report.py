"""Writes the folder that a bug report needs."""

import contextlib
import difflib
import math
import platform
from collections.abc import Mapping, Sequence
from pathlib import Path

import tomlkit
from msgspec.structs import replace

from tvm_harness.core.case import Level
from tvm_harness.core.errors import UsageError
from tvm_harness.core.graph import Graph, Node
from tvm_harness.core.model import ImporterSetting
from tvm_harness.core.own_files import OwnFiles
from tvm_harness.core.result import Outcome
from tvm_harness.core.units import slug
from tvm_harness.failures.origin import COMPARE_STAGE
from tvm_harness.report.verdict import Exit
from tvm_harness.standalone.inline_source import standalone
from tvm_harness.standalone.pipeline_files import pipeline_files
from tvm_harness.standalone.rendering import build_context, render
from tvm_harness.steps.build import build_spec_of
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import Variation
from tvm_harness.store import files
from tvm_harness.store.output_folders import OutputFolder
from tvm_harness.triage.findings import Findings
from tvm_harness.triage.slow_findings import Slowdown
from tvm_harness.triage.source_lines import with_source_lines
from tvm_harness.triage.upstream_test import UPSTREAM_TEST, upstream_test
from tvm_harness.wire.jobs import DumpIr
from tvm_harness.wire.words import shortened, some_of
from tvm_harness.workers.worker import OUT_OF_MEMORY, WorkerFailed

MODEL, _INPUTS, REPRODUCER = "reduced.onnx", "reduced.inputs.npz", "repro.py"
# The stem of the whole graph, which a hunt adds to its reports.
GENERATED = "drawn"
_PACKAGE = "tvm_harness.triage"
_FILES = (
    *(MODEL, _INPUTS, REPRODUCER, UPSTREAM_TEST),
    *("report.md", "before.txt", "after.txt", "ir.diff"),
)
_MAX_TITLE_LENGTH, _MAX_OPERATORS = 100, 4


def triage_folder(session: Session, name: str) -> OutputFolder:
    path = files.ignored_folder(session.config.results / "triage") / slug(name)
    return OutputFolder.first_free(path, [*_FILES, f"{GENERATED}.onnx", f"{GENERATED}.inputs.npz"])


def check_report_folder(out: Path | None) -> None:
    """Refuse before triage starts, if it would replace a file of the user's."""
    if out is not None:
        OutputFolder(out).check(_FILES)


def write_bug_report(
    session: Session,
    reduced: Variation,
    text: str,
    nodes: Sequence[Node],
    found: Findings,
    folder: OutputFolder,
    real_types: Graph | None = None,
) -> Findings:
    """`text` is the model as text. With `real_types`, the reproducer checks types, not outputs."""
    failure = reduced.seen.failure
    test = upstream_test(session, reduced, found)
    found = replace(
        with_source_lines(session, reduced, nodes, found),
        upstream_test=test.source and str(folder.path / UPSTREAM_TEST),
        no_upstream_test=test.why_not,
        is_plain=test.is_plain,
    )
    own = pipeline_files(session, reduced.case, reduced.model, _FILES)
    found = replace(found, own_files=own.listing)
    needs_memory = failure is not None and failure.signature.endswith(OUT_OF_MEMORY)
    context = build_context(session, reduced.case, reduced.model) | {
        "own_folder": own.folder,
        "memory_limit": session.config.limits.memory if needs_memory else 0,
        "failure": failure,
        "place": failure
        and (
            failure.pass_name
            or (failure.stage == "import" and failure.node and failure.operator)
            or None
        ),
        "time_limit": math.ceil(session.config.limits.seconds)
        if found.outcome is Outcome.TIMEOUT
        else 0,
        "real_types": real_types and _types_of(real_types),
        "dims": reduced.model.dims,
        "operators": some_of(reduced.model.original.info.operators, _MAX_OPERATORS),
        "symptom": _symptom_of(reduced),
        "test": test.source,
        "traceback": test.traceback or (failure and failure.traceback),
    }
    extra: dict[str, Path | str] = {
        **own.paths,
        **({UPSTREAM_TEST: test.source} if test.source else {}),
    }
    return _write_files(session, reduced, text, found, folder, "", context, extra)


def _symptom_of(reduced: Variation) -> str | None:
    """A mismatch's numbers would say little in a title."""
    failure = reduced.seen.failures[0]
    is_mismatch = failure.stage == COMPARE_STAGE
    return None if is_mismatch else shortened(failure.first_line, _MAX_TITLE_LENGTH)


def write_slowdown_report(
    session: Session,
    reduced: Variation,
    fast_level: Level,
    text: str,
    slowdown: Slowdown,
    limit: float,
    folder: OutputFolder,
) -> Slowdown:
    """The reproducer counts a ratio above `limit` as the slowdown."""
    cases = (reduced.case, replace(reduced.case, level=fast_level))
    own_files = dict[str, Path]()
    sides = []
    left_out = dict[str, None]()
    for case in cases:
        own = pipeline_files(session, case, reduced.model, _FILES)
        sides.append(build_context(session, case, reduced.model) | {"own_folder": own.folder})
        own_files |= own.paths
        left_out |= dict.fromkeys(own.left_out)
    context = sides[0] | {"sides": sides, "slowdown": slowdown, "limit": limit}
    # A pass that the slow level lacks shows its work only at the fast level.
    shown = Variation(cases[slowdown.findings.fault == "missing-pass"], reduced.seen)
    found = with_source_lines(session, shown, (), slowdown.findings)
    found = replace(found, own_files=OwnFiles(tuple(own_files), tuple(left_out)))
    found = _write_files(session, shown, text, found, folder, "slow_", context, own_files)
    return replace(slowdown, findings=found)


def _write_files(
    session: Session,
    reduced: Variation,
    text: str,
    found: Findings,
    folder: OutputFolder,
    template_prefix: str,
    context: Mapping[str, object],
    own_files: Mapping[str, Path | str],
) -> Findings:
    path = reduced.case.model.path
    before, after = _ir(session, reduced, found, text)
    lines = (before.splitlines(keepends=True), after.splitlines(keepends=True))
    diff = "".join(difflib.unified_diff(*lines, "before", "after"))
    criteria = reduced.model.criteria
    context = {**context, "found": found, "criteria": criteria, "model_text": text, "diff": diff}
    context["system"] = platform.platform()
    script, report = (
        render(_PACKAGE, template_prefix + name, context) for name in (REPRODUCER, "report.md")
    )
    contents: dict[str, str | bytes | Path] = {
        MODEL: path.read_bytes(),
        _INPUTS: path.with_suffix(".inputs.npz").read_bytes(),
        **own_files,
        "before.txt": before,
        "after.txt": after,
        "ir.diff": diff,
        REPRODUCER: standalone(script, Exit.CANNOT_TELL.value, str(context["set_up"])),
        "report.md": report,
    }
    for file, content in contents.items():
        folder.write(file, content)
    folder.commit(removes_stale=True)
    paths = {"reduced_model": MODEL, "reproducer": REPRODUCER, "report": "report.md", "folder": ""}
    return replace(found, **{key: str(folder.path / file) for key, file in paths.items()})


def add_to_zoo(
    found: Findings, models: Path, name: str, importer: ImporterSetting | None = None
) -> Findings:
    """Copy the reduced model and its inputs into the zoo, as a regression case.

    `importer` is the one in the whole model's manifest.
    """
    target = models / f"{name}.onnx"
    if any(models.rglob(f"{name}.*")):
        raise UsageError(f"{files.shown(models)} already has a model {name!r}; give --add=NAME")
    folder = Path(str(found.folder))
    files.write_file(target.with_suffix(".inputs.npz"), (folder / _INPUTS).read_bytes())
    if importer is not None:
        files.write_file(target.with_suffix(".toml"), tomlkit.dumps({"importer": importer}))
    files.write_file(target, (folder / MODEL).read_bytes())
    return replace(found, added=files.shown(target))


def _types_of(graph: Graph) -> dict[str, tuple[tuple[int, ...], str]]:
    used = graph.used
    return {name: (real.shape, real.dtype) for name, real in graph.tensors.items() if name in used}


def _ir(session: Session, reduced: Variation, found: Findings, model_text: str) -> tuple[str, str]:
    """The IR before and after the pass at fault, or else the importer, or else all the passes."""
    missing = f"# No module came out of {found.culprit}.\n"
    if reduced.seen.failure and reduced.seen.failure.stage == "import":
        return model_text + "\n", missing
    build_spec = build_spec_of(session, reduced.case, reduced.model)
    with (
        session.log_for(reduced.case) as log,
        session.tvm.worker(log, session.config.limits) as worker,
    ):
        paths = (worker.scratch / "before.txt", worker.scratch / "after.txt")
        with contextlib.suppress(WorkerFailed):
            worker.call(DumpIr(build_spec, found.guilty_pass, *paths))
        before, after = (p.read_text("utf-8") + "\n" if p.exists() else missing for p in paths)
    return (model_text + "\n", before) if found.fault == "importer" else (before, after)
