"""Records what a case depended on besides TVM, so that a report can say what changed."""

import ast
import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from tvm_harness.core.case import Case, PassSetting
from tvm_harness.core.errors import UsageError
from tvm_harness.core.record import key_of
from tvm_harness.core.result import Conditions
from tvm_harness.steps.observation import Observation
from tvm_harness.steps.prepare import given_inputs
from tvm_harness.steps.session import Session
from tvm_harness.store.files import file_digest
from tvm_harness.store.tuning_folders import identity_of
from tvm_harness.wire.backends import runs_on
from tvm_harness.wire.build_spec import module_file
from tvm_harness.wire.runs import THREADS_VARIABLE

_LENGTH = 8


def conditions_of(session: Session, case: Case, seen: Observation) -> Conditions | None:
    if seen.model is None:
        return None
    manifest, settings = case.model.manifest, session.config.project.settings
    inputs = (given_inputs(case.model), manifest.dims, settings.input_sets)
    tolerances = (manifest.outputs, manifest.comparators, settings.precisions)
    hashed = (seen.model.original.digest, inputs, tolerances, _pipeline(session, case))
    model, inputs_key, tolerances_key, pipeline = (key_of(each)[:_LENGTH] for each in hashed)
    threads = str(case.device.threads or os.environ.get(THREADS_VARIABLE) or "default")
    board = seen.measurement and not case.device.is_local and str(seen.measurement.fingerprint)
    config, device = session.config, case.device
    target = (case.target.config, device.host, device.cross_compiler, seen.arch)
    return Conditions(
        model=model,
        inputs=inputs_key,
        tolerances=tolerances_key,
        pipeline=pipeline,
        threads=threads,
        device=board or "",
        target=key_of(target)[:_LENGTH],
        case_timeout=f"{config.limits.seconds:g} s",
        memory_limit=config.options.memory_limit or settings.memory_limit or "default",
        threshold=f"{threshold_of(session, case):.3g}" if seen.measurement else "",
    )


def threshold_of(session: Session, case: Case) -> float:
    own = case.model.manifest.latency
    choices = (own.devices.get(case.device.name), own.threshold, case.device.threshold)
    usual = session.config.project.settings.latency.threshold
    return next((choice for choice in choices if choice is not None), usual)


def _pipeline(session: Session, case: Case) -> object:
    """Paths are left out, because a CI job's folder may differ from night to night."""
    level = case.level
    importer = session.config.importer_of(case.model)
    functions = [step.name for step in level.passes if ":" in step.name]
    sources = _sources(session.config.project.root, functions)
    if importer and importer.function:
        sources += _sources(importer.root, [importer.function])
    passes = [step for step in level.passes if runs_on(session.backend_of(case), step)]
    if level.database:
        with contextlib.suppress(UsageError):  # the case itself reports a missing database
            return [step.name for step in passes], identity_of(Path(level.database)), sources
    # Runs store a hash of this, so its form must not change.
    left_out = (*level.without, *level.options_off)
    importing = importer and (importer.options, importer.function)
    return list(map(PassSetting.of, passes)), left_out, importing, sources


def _sources(root: Path, functions: Iterable[str]) -> list[str]:
    """Hashes of the functions' files, and of the project's files that those import."""
    waiting = [root / module_file(name) for name in functions]
    found = dict[Path, str]()
    while waiting:
        if (path := waiting.pop()) not in found and path.is_file():
            found[path] = file_digest(path)
            with contextlib.suppress(SyntaxError, ValueError):
                waiting += _imported_by(path, root)
    return sorted(found.values())


def _imported_by(path: Path, root: Path) -> Iterator[Path]:
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = getattr(node, "module", None) or ""
            up = getattr(node, "level", 0)
            start = path.parents[up - 1] if 0 < up <= len(path.parents) else root
            for name in (package, *(f"{package}.{alias.name}" for alias in node.names)):
                module = start.joinpath(*name.split("."))
                yield from (Path(f"{module}.py"), module / "__init__.py")
