"""Gathers what one deploys: the checked library, its description, its loaders and an example."""

import sys
from pathlib import Path

import msgspec

from tvm_harness.assess.checked_runs import CheckedSet
from tvm_harness.assess.loader_check import LOADERS
from tvm_harness.core.description import Description
from tvm_harness.core.record import to_json
from tvm_harness.standalone.rendering import render
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import Variation
from tvm_harness.wire import tensors
from tvm_harness.workers.compiler.native_tools import runtime_libraries

LOADER = "loader.py"
_SOURCES = (LOADER, "loader.h", "example.cc")
_DESCRIPTION, _CMAKE = "description.json", "CMakeLists.txt"
_INPUTS, _OUTPUTS = "example_inputs.tensors", "example_outputs.tensors"
DEPLOYED_FILES = (*_SOURCES, _DESCRIPTION, _CMAKE, _INPUTS, _OUTPUTS)
_IMPORTED = ("loader", "build", "build_checks", "numpy", "scipy", "onnx", "tvm", "ml_dtypes")


def library_name(stem: str) -> str:
    """Python would import `select.so` in place of its own module `select`."""
    return f"lib{stem}.so" if stem in (*_IMPORTED, *sys.stdlib_module_names) else f"{stem}.so"


def gather_deployment(
    session: Session, best: Variation, description: Description, example: CheckedSet, folder: Path
) -> None:
    """What exists already is only linked into the folder."""
    assert best.seen.build is not None
    (folder / description.library).symlink_to(best.seen.build.library)
    for name in _SOURCES:
        (folder / name).symlink_to(LOADERS / name)
    (folder / _DESCRIPTION).write_bytes(msgspec.json.format(to_json(description)) + b"\n")
    installed = session.tvm.installation
    context = {
        "tvm_folders": (*installed.runtime_folders, *installed.include_folders),
        "runtime_libraries": runtime_libraries(session.backend_of(best.case).kind),
    }
    text = render("tvm_harness.assess", _CMAKE, context, {"cmake": lambda path: f"[=[{path}]=]"})
    (folder / _CMAKE).write_text(text, encoding="utf-8")

    (folder / _INPUTS).symlink_to(example.input_set.inputs)
    criteria = best.model.criteria
    named = zip(criteria.names, example.runs[-1].outputs, strict=False)
    stored = [None if criteria.rules[name].is_random else value for name, value in named]
    tensors.write(folder / _OUTPUTS, stored)
