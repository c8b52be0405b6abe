"""Writes the manifest with which a project checks a model as it was assessed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from tvm_harness.assess.export import export_name
from tvm_harness.core.assessment import Assessment
from tvm_harness.core.model import BINDING_MODES, InputRule, Manifest, ModelSpec, Source
from tvm_harness.matrix.levels import find_level
from tvm_harness.steps.variations import Variation
from tvm_harness.store.input_sets import input_files, input_set_paths, named_files
from tvm_harness.store.output_folders import OutputFolder
from tvm_harness.store.toml_text import as_toml
from tvm_harness.store.tuning_folders import read_info, record_files
from tvm_harness.wire import tensors
from tvm_harness.wire.archives import write_archive
from tvm_harness.zoo.catalogue import FORMAT


def write_manifest(passed: Sequence[tuple[Assessment, Variation]], folder: OutputFolder) -> Path:
    """With one set of sizes, the manifest fits both the original and the prepared graph.

    With several sets, it fits only the original.
    """
    found, best = passed[0]
    spec = best.case.model
    model = best.model
    stem = export_name(best.case.model)
    modes = {each.prepare for each, _ in passed} - {None}
    mode = "fold" if len(modes) > 1 else next(iter(modes), None)
    rules = {name: replace(rule, file=None) for name, rule in spec.manifest.inputs.items()}
    rules |= _copy_inputs(spec, folder, stem) if len(passed) > 1 else {}
    is_bound = mode in BINDING_MODES and len(passed) == 1
    shapes = model.input_sets[0].shapes if is_bound else model.sizes.shapes
    for each in model.original.info.inputs:
        if each.name not in shapes:
            continue
        if each.dims != shapes[each.name]:
            rules[each.name] = replace(rules.get(each.name, InputRule()), shape=shapes[each.name])
    source, records = spec.manifest.source, None
    if best.case.level.database and len(passed) == 1:
        records = f"{stem}.tuning"
        for path in record_files(Path(best.case.level.database)):
            folder.write(f"{records}/{path.name}", path)
    manifest = replace(
        spec.manifest,
        format=FORMAT,
        opt_levels=tuple(dict.fromkeys(_level_of(each, len(passed)) for _, each in passed)),
        # A device's own target belongs to the device, and may not run anywhere else.
        targets=None if best.case.device.target else (best.case.target.text,),
        tuning=replace(spec.manifest.tuning, database=records),
        prepare=mode,
        source=source if source.is_download and not source.builder else Source(),
        dims={} if is_bound or len(passed) > 1 else found.dims,
        sizes=tuple(each.dims for each, _ in passed) if len(passed) > 1 else (),
        inputs={name: rule for name, rule in rules.items() if rule != InputRule()},
    )
    if input_files(spec) and len(passed) == 1:
        names = (each.name for each in model.original.info.inputs)
        values = dict(zip(names, tensors.read(model.input_sets[0].inputs), strict=True))
        with folder.replacing(f"{stem}.inputs.npz") as file:
            write_archive(file, values)
    stated = {"format": manifest.format} | _stated(
        msgspec.to_builtins(manifest), msgspec.to_builtins(Manifest())
    )
    with_inputs = " and its input files" if input_files(spec) else ""
    with_inputs += f" and {records}/" if records else ""
    heading = f"# Put this{with_inputs} beside the model, in models/."
    return folder.write(f"{stem}.toml", f"{heading}\n{as_toml(stated)}")


def _level_of(best: Variation, sets: int) -> int | str:
    """A manifest names only one database, so several sets of sizes get the untuned level."""
    level = best.case.level
    info = read_info(Path(level.database)) if level.database and sets > 1 else None
    return find_level(info.level, {}).short if info else level.short


def _copy_inputs(spec: ModelSpec, folder: OutputFolder, stem: str) -> dict[str, InputRule]:
    """Copy the user's input files, and return the rules of those that the manifest names."""
    for path in input_set_paths(spec):
        if path.is_dir():
            for file in path.glob("*.pb"):
                folder.write(f"{path.name}/{file.name}", file)
        else:
            folder.write(f"{stem}.inputs.{path.name.rpartition('.inputs.')[2]}", path)
    rules = {}
    for number, (name, path) in enumerate(named_files(spec).items()):
        copy = path.name if path.parent == spec.path.parent else f"{stem}.{number}.{path.name}"
        rules[name] = replace(spec.manifest.inputs[name], file=folder.write(copy, path).name)
    return rules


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
