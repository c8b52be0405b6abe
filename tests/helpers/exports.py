"""Exports models with `assess`, and uses the exports as a deployment would."""

import json
import os
import shutil
import subprocess
import sys

from tests.helpers.models import HEADER
from tests.helpers.projects import cli

_WITHOUT_THE_HARNESS = "import sys; sys.modules.update(tvm_harness=None, onnx=None, scipy=None)\n"


def export(folder, model, *options):
    """`model` is a graph or a file. The export is moved, and its JSON is returned with it."""
    if isinstance(model, str):
        graph, model = model, folder / "m.onnxtxt"
        model.write_text(HEADER + graph)
    done = cli(folder, "assess", model, "--no-timing", "--out=out", "--json", *options)
    assert done.returncode == 0, done.stderr + done.stdout
    return shutil.move(folder / "out", folder / "moved there"), json.loads(done.stdout)


def run_python(folder, source, python=(sys.executable,)):
    """It has only TVM's runtime, and the export's folder on its path."""
    variables = os.environ | {"TVM_USE_RUNTIME_LIB": "1", "PYTHONPATH": str(folder)}
    command = [*python, "-c", f"{_WITHOUT_THE_HARNESS}import loader, numpy as np\n{source}"]
    return subprocess.run(command, capture_output=True, text=True, check=False, env=variables)


def build_example(folder, *options):
    for command in (["cmake", "-B", "build", *options], ["cmake", "--build", "build"]):
        subprocess.run(command, cwd=folder, check=True)
    return folder / "build/example"
