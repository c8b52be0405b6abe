"""Exported scripts and `serve` find CUDA where pip puts it, as the harness does."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import gpu
from tests.helpers.tools import needs_nvcc

pytestmark = needs_nvcc


@pytest.fixture
def from_pip(project, monkeypatch):
    """Variables with which nvcc is off the PATH, and CUDA's runtime is off the loader's path."""
    monkeypatch.setenv("NVCC_OF_THE_TEST", "keeps PTX")
    variables = dict(gpu.variables())
    emulator = Path(variables["LD_LIBRARY_PATH"].partition(":")[0])
    for name, folder in (("libcudart.so.13", "site/nvidia/cu13/lib"), ("libcuda.so.1", "driver")):
        (project.root / folder).mkdir(parents=True)
        (project.root / folder / name).symlink_to(emulator / name)
    # The loader stops at this file, and so cannot find a runtime that the machine may have.
    project.write("driver/libcudart.so.13", "")
    path = [folder for folder in os.get_exec_path() if not Path(folder, "nvcc").exists()]
    return variables | {
        "LD_LIBRARY_PATH": str(project.root / "driver"),
        "PYTHONPATH": str(project.root / "site"),
        "PATH": os.pathsep.join(path),
        "CUDA_HOME": str(Path(shutil.which("nvcc")).parents[1]),
        "NVCC_APPEND_FLAGS": "-lineinfo --no-compress",
    }


def run(script, variables):
    command, environment = [sys.executable, script], os.environ | variables
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def test_the_script_of_assess(project, from_pip):
    project.model("relu")
    options = ("--device=emulated-cuda", "--opt-level=2", "--json")
    found = json.loads(project.cli("assess", "relu", *options).stdout)
    done = run(found["script"], from_pip)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_a_reproducer_and_its_upstream_test(project, from_pip):
    project.shipped("pow_square")
    options = ("--device=emulated-cuda", "--opt-level=0", "--json")
    found = json.loads(project.cli("triage", "pow_square", *options).stdout)
    done = run(found["reproducer"], from_pip)
    assert (done.returncode, "elements differ" in done.stderr) == (1, True), done.stderr
    assert run(found["reproducer"], from_pip | {"TVM_CUDA_NVCC_NO_FAST_MATH": "1"}).returncode == 0
    assert found["upstream_test"]


def test_the_server(project, from_pip):
    project.model("relu")
    command = [sys.executable, "-m", "tvm_harness", "serve", "--port=0"]
    with subprocess.Popen(command, env=os.environ | from_pip, stdout=subprocess.PIPE) as server:
        try:
            address = server.stdout.readline().decode().split()[-1]
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("NVCC_APPEND_FLAGS", "-lineinfo")
                words = ("relu", "--target=cuda", "--opt-level=2", f"--rpc-server={address}")
                done = project.cli_process("check", *words)
        finally:
            server.kill()
    assert done.returncode == 0, done.stdout
