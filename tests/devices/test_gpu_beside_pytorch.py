"""A GPU stays usable whatever is installed beside TVM, although a fork can lose CUDA."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.helpers import gpu
from tests.helpers.gpu import machine
from tests.helpers.models import parse
from tests.helpers.tools import needs_nvcc

pytestmark = needs_nvcc
INITIALISE = "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)\n"
FORKING = """
import ctypes, os, sys
cuda = ctypes.CDLL("libcuda.so.1")
if sys.argv[1] == "initialised":
    cuda.cuInit(0)
if os.fork() == 0:
    os._exit(cuda.cuInit(0))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
# What tvm-ffi asks of PyTorch, and what PyTorch then does.
PYTORCH = """
import ctypes, os, pathlib, sys, types

def is_available():
    if os.environ.get("PYTORCH_NVML_BASED_CUDA_CHECK") != "1":
        pathlib.Path(__file__).with_name("initialised").touch()
        ctypes.CDLL("libcuda.so.1").cuInit(0)
    return True

class Tensor:
    __dlpack_c_exchange_api__ = None

cuda = types.SimpleNamespace(is_available=is_available, Stream=type("Stream", (), {}))
version = sys.modules["torch.version"] = types.ModuleType("torch.version")
dtype = type("dtype", (), {})

def __getattr__(name):
    if name.startswith("_"):
        raise AttributeError(name)
    return dtype()
"""


@pytest.fixture(autouse=True)
def _own_builds(monkeypatch):
    monkeypatch.setenv("NVCC_OF_THE_TEST", "keeps PTX")


def with_weights():
    """A model of over 1 MiB, whose import is kept in a worker that forks the others."""
    model = parse("g (float[2,1024] x) => (float[2,300] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((1024, 300), "f"), "w"))
    return model


@pytest.mark.parametrize(("parent", "code"), [("initialised", 3), ("untouched", 0)])
def test_the_emulated_driver_refuses_the_child_of_a_process_that_initialised_it(parent, code):
    command = [sys.executable, "-c", FORKING, parent]
    assert subprocess.check_output(command, env=gpu.variables(), text=True) == f"{code}\n"


def test_pytorch_does_not_touch_the_driver_in_a_fork_server(lab):
    lab.model("m", with_weights(), 'importer = "mine:load"')
    site = lab.write("site/torch/__init__.py", PYTORCH).parents[1]
    asking = "import torch\ntorch.cuda.is_available()\n"
    lab.write("mine.py", f"{asking}from tvm.relax.frontend.onnx import from_onnx as load\n")
    result = lab.run(**machine(lab, PYTHONPATH=site))
    assert result.outcome == "pass", result.describe()
    assert not (site / "torch/initialised").exists()


@pytest.mark.parametrize("device", ["local", "loopback"])
def test_a_start_up_module_that_initialises_cuda(lab, device):
    lab.model("m")
    site = lab.write("site/sitecustomize.py", INITIALISE).parent
    result = lab.run(**machine(lab, PYTHONPATH=site), device=[device])
    assert result.outcome == "pass", result.describe()


def test_an_importer_that_initialises_cuda(lab):
    lab.model("m", with_weights(), 'importer = "mine:load"')
    lab.write("mine.py", f"{INITIALISE}from tvm.relax.frontend.onnx import from_onnx as load\n")
    uses_the_gpu = (
        "import tvm\ndef check(module):\n    assert tvm.cuda().exist\n    return module\n"
    )
    lab.write("own.py", uses_the_gpu)
    lab.settings(own=["own:check", "LegalizeOps"])
    result = lab.run(levels="own", **machine(lab))
    assert result.outcome == "pass", result.describe()


@pytest.mark.parametrize(("fault", "code"), [("busy", 1), ("no-device", 0)])
def test_doctor_has_a_problem_only_with_a_gpu_that_is_present_and_unusable(
    project, monkeypatch, fault, code
):
    monkeypatch.setattr("tvm_harness.cli.diagnosis._of_cuda", lambda *_: [])
    python = machine(project, TVM_HARNESS_EMULATOR_FAULT=fault)["tvm_python"]
    done = project.cli("doctor", f"--tvm-python={python}", "--json")
    problems = json.loads(done.stdout)["problems"]
    assert done.returncode == code
    assert ["has an NVIDIA GPU, but" in text for text in problems] == [True] * code
