"""Finds the input files that belong to a model, and rejects those that cannot be used."""

import glob
import re
from pathlib import Path

from tvm_harness.core.errors import UsageError
from tvm_harness.core.model import MODEL_SUFFIXES, ModelSpec
from tvm_harness.store.files import shown

INPUT_SUFFIXES = (".npz", ".json", ".npy")
# What an editor or a merge leaves beside a file.
_LEFTOVER = re.compile(r"(~|\.(bak|orig|swp|tmp))$")


def input_set_paths(spec: ModelSpec) -> list[Path]:
    """One file or `test_data_set_N` folder for each input set."""
    if not spec.has_input_sets:
        return []
    owners = owners_of_inputs(spec)
    named = set(named_files(spec).values())
    paths = []
    for owner in owners:
        beside = set(owner.parent.glob(f"{glob.escape(owner.stem)}.inputs.*"))
        for path in sorted(beside - named):
            if _LEFTOVER.search(path.name):
                continue
            if path.suffix.lower() not in INPUT_SUFFIXES:
                forms = ", ".join(INPUT_SUFFIXES)
                raise UsageError(f"{shown(path)}: inputs beside a model are read from {forms}")
            paths.append(path)
        # Input files beside a manifest take priority over those beside its model file.
        if paths:
            break
    paths.sort(key=lambda path: INPUT_SUFFIXES.index(path.suffix.lower()))
    return paths + _test_data_sets(owners[-1])


def owners_of_inputs(spec: ModelSpec) -> list[Path]:
    """The manifest, and the model's file if it is local. Input files are named after these."""
    source = spec.manifest.source
    if source.file and not (source.huggingface or source.builder):
        return [spec.path, spec.path.parent / source.file]
    return [spec.path]


def named_files(spec: ModelSpec) -> dict[str, Path]:
    """The file that the manifest gives for each input that has one."""
    rules = spec.manifest.inputs.items()
    return {name: spec.path.parent / rule.file for name, rule in rules if rule.file is not None}


def input_files(spec: ModelSpec) -> list[Path]:
    """Every file that affects the inputs or the expected outputs."""
    found = list(named_files(spec).values())
    for path in input_set_paths(spec):
        found += sorted(path.glob("*.pb")) if path.is_dir() else [path]
    return found


def _test_data_sets(model: Path) -> list[Path]:
    """They belong to the folder's only model, or else to the one that is called `model`."""
    sets = [p for p in model.parent.glob("test_data_set_*") if re.search(r"_\d+$", p.name)]
    if not sets:
        return []
    sets.sort(key=lambda path: int(path.name.rpartition("_")[2]))
    stems = {p.stem for p in model.parent.iterdir() if p.suffix.lower() in MODEL_SUFFIXES}
    if model.stem == "model" or stems <= {model.stem}:
        return sets
    if "model" in stems or model.suffix.lower() not in MODEL_SUFFIXES:
        return []
    advice = "give each model a folder of its own, or call the one that it belongs to `model`"
    raise UsageError(f"{shown(sets[0])}: it could belong to {' or '.join(sorted(stems))}; {advice}")
