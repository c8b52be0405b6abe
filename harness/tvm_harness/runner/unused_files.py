"""Finds the files and entries of a project that no case will ever use."""

from collections.abc import Iterator

from tvm_harness.core.conformance import PREFIX
from tvm_harness.core.model import ModelSpec
from tvm_harness.steps.session import Session
from tvm_harness.store.files import shown
from tvm_harness.store.input_sets import INPUT_SUFFIXES, named_files, owners_of_inputs
from tvm_harness.suites.table import SUITES
from tvm_harness.wire.words import nearest
from tvm_harness.zoo.catalogue import list_models

_MAX_NAMED = 8


def unused_files(session: Session) -> Iterator[str]:
    folders = [folder for folder in session.config.project.model_folders if folder.is_dir()]
    zoo = list_models(folders)
    names = {spec.key for spec in zoo}
    for path in session.expectations.read_all():
        if path.stem not in SUITES:
            lacks = f"there is no suite {path.stem!r}; {nearest(path.stem, SUITES)}"
            yield f"{shown(path)} is not used, since {lacks}"
            continue
        models = {key.model for key in session.expectations.of_suite(path.stem)} - names
        # Skip ONNX's operator tests and files outside the zoo.
        gone = sorted(name for name in models if not name.startswith(PREFIX) and "/" not in name)
        if gone and folders:
            listed = ", ".join(gone[:_MAX_NAMED]) + (", ..." if len(gone) > _MAX_NAMED else "")
            yield f"{shown(path)} expects failures of models that are not in the zoo: {listed}"
    used = {name for spec in zoo for name in _input_names(spec)}
    for folder in folders:
        for path in sorted(folder.rglob("*.inputs.*")):
            is_input = path.suffix.lower() in INPUT_SUFFIXES and not path.name.startswith(".")
            if is_input and str(path.with_suffix("").resolve()) not in used:
                yield f"{shown(path)} is not used, since no model of that name is beside it"


def _input_names(spec: ModelSpec) -> list[str]:
    paths = [
        *(p.with_suffix(".inputs") for p in owners_of_inputs(spec)),
        *(p.with_suffix("") for p in named_files(spec).values()),
    ]
    return [str(path.resolve()) for path in paths]
