"""Exports the graph that passed, a script that builds and checks it, and a manifest."""

import platform
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from tvm_harness.compare.bounds import bounds_of
from tvm_harness.core.assessment import Assessment
from tvm_harness.core.errors import InfrastructureError, UsageError
from tvm_harness.core.model import InputRule, Manifest, ModelSpec, Source
from tvm_harness.core.units import slug
from tvm_harness.standalone.inline_source import standalone
from tvm_harness.standalone.rendering import build_context, own_modules, render
from tvm_harness.steps.compare import noise_of
from tvm_harness.steps.execute import execute
from tvm_harness.steps.session import Session
from tvm_harness.store import files
from tvm_harness.store.input_sets import input_files, owners_of_inputs
from tvm_harness.store.toml_text import as_toml
from tvm_harness.triage.variations import Variation
from tvm_harness.wire import tensors
from tvm_harness.wire.archives import write_archive
from tvm_harness.wire.tensors import Value
from tvm_harness.workers.log import Log
from tvm_harness.workers.reference.jobs import WriteBound
from tvm_harness.workers.worker import LazyWorker

_SCRIPT, _CHECKS = "build.py", "checks.npz"
_NOISY_RUNS = 16


def refuse_to_overwrite(spec: ModelSpec, out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise UsageError(f"--out={out}: it is a file, not a folder")
    if any(path.parent.resolve() == out.resolve() for path in owners_of_inputs(spec)):
        raise UsageError(f"--out={out}: the model itself is there; give a separate folder")


def export_build(session: Session, found: Assessment, best: Variation, folder: Path) -> Assessment:
    model, level, name = best.model, best.case.level, f"{slug(found.name)}.onnx"
    with session.log_for(best.case) as log, tempfile.TemporaryDirectory() as scratch:
        checks = dict(_checks(session, best, log))
        with session.reference_worker(log) as worker:
            job = WriteBound(model.bound, model.input_sets[0].expected, Path(scratch, name))
            worker.call(job)
        for path in Path(scratch).iterdir():
            files.copy_file(path, folder / path.name)
    with files.replacing(folder / _CHECKS) as file:
        write_archive(file, checks)
    target, changed_by = session.target_of(best.case), best.seen.changed_by
    is_plain = not (
        target.is_gpu or level.has_functions or level.applies_database or level.is_stock
    )
    machine = target.triple.partition("-")[0]
    context = build_context(session, best.case, model) | {
        "file": name,
        "is_plain": is_plain,
        "passes": [p for p in level.passes if not p.only_with or p.name in changed_by],
        "empty": {name: list(shape) for name, shape in model.bound.shapes.items() if 0 in shape},
        "machine": machine if machine != platform.machine() else None,
    }
    script = render("tvm_harness.assess", _SCRIPT, context)
    files.write_file(folder / _SCRIPT, script if is_plain else standalone(script))
    for module, content in own_modules(session, level).items():
        files.write_file(folder / module, content)
    return replace(
        found, model=str(folder.absolute() / name), script=str(folder.absolute() / _SCRIPT)
    )


def _checks(session: Session, best: Variation, log: Log) -> Iterator[tuple[str, Value]]:
    """For each input set: its inputs, and the expected values and allowance of each output."""
    model, original = best.model, best.model.original
    assert best.seen.build is not None
    no_worker = LazyWorker(lambda: session.tvm.worker(log, session.config.limits))
    execution = execute(session, best.case, model, best.seen.build, log, no_worker)
    if execution.stop is not None:
        raise InfrastructureError(
            f"it passed, but failed to run later: {execution.stop.failure.message}"
        )
    for number, (index, run) in enumerate(dict(execution.runs).items()):
        input_set, source = model.input_sets[index], (original.path, original.digest)
        noise = noise_of(session, model.criteria, source, input_set.inputs, log, _NOISY_RUNS)
        for place, value in enumerate(tensors.read(input_set.inputs)):
            yield f"{number}/input/{place}", value
        bounds = bounds_of(model.criteria, run.outputs, tensors.read(input_set.expected), noise)
        for place, (expected, allowed) in enumerate(bounds):
            yield f"{number}/output/{place}", expected
            yield f"{number}/allowed/{place}", allowed


def write_manifest(passed: Sequence[tuple[Assessment, Variation]], folder: Path) -> Path:
    """With one set of sizes, the manifest fits both the original and the prepared graph.

    With several sets, it fits only the original.
    """
    found, best = passed[0]
    spec, model, path = best.case.model, best.model, folder / f"{slug(found.name)}.toml"
    modes = {each.prepare for each, _ in passed} - {None}
    mode = "fold" if len(modes) > 1 else next(iter(modes), None)
    rules = {name: replace(rule, file=None) for name, rule in spec.manifest.inputs.items()}
    is_bound = mode in ("bind", "fold") and len(passed) == 1
    shapes = model.input_sets[0].shapes if is_bound else model.sizes.shapes
    for each in model.original.info.inputs:
        if each.name not in shapes:
            continue
        if each.dims != shapes[each.name]:
            rules[each.name] = replace(rules.get(each.name, InputRule()), shape=shapes[each.name])
    source = spec.manifest.source
    manifest = replace(
        spec.manifest,
        format=2 if len(passed) > 1 or mode in ("bind", "inline") else 1,
        prepare=mode,
        source=source if source.is_download and not source.builder else Source(),
        dims={} if is_bound or len(passed) > 1 else found.dims,
        sizes=tuple(each.dims for each, _ in passed) if len(passed) > 1 else (),
        inputs={name: rule for name, rule in rules.items() if rule != InputRule()},
    )
    if input_files(spec) and len(passed) == 1:
        names = (each.name for each in model.original.info.inputs)
        values = dict(zip(names, tensors.read(model.input_sets[0].inputs), strict=True))
        with files.replacing(path.with_name(f"{path.stem}.inputs.npz")) as file:
            write_archive(file, values)
    stated = {"format": manifest.format} | _stated(
        msgspec.to_builtins(manifest), msgspec.to_builtins(Manifest())
    )
    files.write_file(path, f"# Put this beside the model, in models/.\n{as_toml(stated)}")
    return path.absolute()


def _stated(value: Any, usual: Any = None) -> Any:
    """Drop the values that are at their defaults.

    TOML cannot express some of them, such as None.
    """
    if isinstance(value, list | tuple):
        return list(map(_stated, value))
    if not isinstance(value, dict):
        return value
    usual = usual or {}
    return {k: _stated(v, usual.get(k)) for k, v in value.items() if v != usual.get(k)}
