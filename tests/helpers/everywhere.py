"""Runs the same cases locally, over RPC, from a bundle or from C++."""

import subprocess
import sys

from tvm_harness.bundle import packing


def through_a_bundle(lab, models="*", levels="2"):
    session, cases = lab.open(models, levels, compile_only=True)
    folder = lab.root / "to the board"
    packing.pack(session, cases, lab.finish(session, cases), folder)
    blocked = "import runpy, sys; sys.modules.update(tvm_harness=None, onnx=None); "
    script = blocked + "sys.path.insert(0, '.'); runpy.run_path('run.py', run_name='__main__')"
    subprocess.run([sys.executable, "-c", script], cwd=folder, check=True)
    return folder, [r for r, _ in packing.collect(session, packing.read_bundle(folder)[0], folder)]


def everywhere(lab, way, models, levels):
    if way == "bundle":
        return through_a_bundle(lab, models, levels)[1]
    if way == "cpp":
        return lab.run_all(models, levels, suite="cpp")
    return lab.run_all(models, levels, device=[way])
