"""Plain `--target=cuda` on a machine whose GPU is the emulated driver, with planted faults."""

import json
import math
import shutil
import subprocess
import sys

import pytest

from tests.helpers import gpu
from tests.helpers.gpu import machine
from tests.helpers.models import PRODUCT
from tests.helpers.tools import needs_nvcc
from tvm_harness.core.errors import UsageError
from tvm_harness.devices.lease import Lease
from tvm_harness.store.expectations import Expectations
from tvm_harness.workers import locks
from tvm_harness.workers.compiler import cuda_toolkit

pytestmark = needs_nvcc


def planted(folder, fault):
    return machine(folder, TVM_HARNESS_EMULATOR_FAULT=fault)


@pytest.fixture(autouse=True)
def _own_builds(monkeypatch):
    monkeypatch.setenv("NVCC_OF_THE_TEST", "keeps PTX")


def assert_the_machines(lab, result, cause, remedy):
    assert result.outcome == "device-error", result.describe()
    assert result.status == "error", result.describe()
    assert cause in result.failure.message
    assert remedy in result.failure.hint
    assert Expectations(lab.results).update([result]) == []


def test_a_working_machine_runs_it_and_detects_the_emulator(lab):
    lab.model("relu")
    options = machine(lab)
    results = [lab.run(suite=suite, **options) for suite in ("accuracy", "cpp")]
    assert [(r.id, r.outcome, r.emulated) for r in results] == [("relu-cuda-O0", "pass", True)] * 2


@pytest.mark.parametrize(
    ("fault", "cause", "remedy"),
    [
        ("busy", "busy, or reserved for one process", "--compute-mode"),
        ("invalid-image", "rejects this device code", "no newer than its driver"),
        ("ecc", "hardware failed", "dmesg"),
    ],
)
def test_a_fault_of_the_gpu_is_not_blamed_on_tvm(lab, fault, cause, remedy):
    lab.model("relu")
    assert_the_machines(lab, lab.run(**planted(lab, fault)), cause, remedy)


def test_out_of_memory_is_tried_again_alone_and_then_the_machines_fault(lab):
    lab.model("product", PRODUCT)
    result = lab.run(**machine(lab, TVM_HARNESS_EMULATOR_MEMORY="10000"))
    assert_the_machines(lab, result, "out of memory", "nvidia-smi")
    assert result.retries == ("the GPU is out of memory; retried with no other worker on it",)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("old-driver", "supports up to CUDA 12.4.*driver 580 or later"),
        ("no-device", "finds no GPU"),
    ],
)
def test_a_driver_that_cannot_serve_stops_the_run_with_its_remedy(lab, fault, words):
    lab.model("relu")
    with pytest.raises(UsageError, match=f"(?s){words}.*--device=emulated-cuda"):
        lab.run(**planted(lab, fault))


def test_an_nvcc_that_cannot_use_its_host_compiler(lab):
    lab.model("neg", "g (float[7] x) => (float[7] y) { y = Neg(x) }")
    result = lab.run(**machine(lab, NVCC_CCBIN="/nowhere/g++"))
    assert_the_machines(lab, result, "cannot compile even an empty kernel", "host compiler")


def test_no_nvcc_and_no_nvrtc(lab, monkeypatch):
    lab.model("relu")
    options = machine(lab)
    monkeypatch.setattr(cuda_toolkit, "find_nvcc", lambda: None)
    assert_the_machines(lab, lab.run(**options), "NVRTC, on which TVM falls back", "pip install")


def test_nvcc_is_found_in_a_toolkit_that_is_not_on_the_path(lab, monkeypatch):
    lab.write("toolkit/bin/nvcc", "").chmod(0o755)
    monkeypatch.setenv("PATH", str(lab.root))
    monkeypatch.setenv("CUDA_HOME", str(lab.root / "toolkit"))
    monkeypatch.delenv("CUDA_PATH", raising=False)
    assert cuda_toolkit.find_nvcc() == str(lab.root / "toolkit/bin/nvcc")


@pytest.mark.parametrize("name", ["TVM_KERNEL_DEBUG", "NVCC_PREPEND_FLAGS"])
def test_what_nvcc_reads_is_in_a_builds_key(lab, monkeypatch, name):
    lab.model("relu")
    options = {"target": ["cuda"], "compile_only": True}
    lab.run(**options)
    assert lab.run(**options).build.cached
    monkeypatch.setenv(name, "0")
    assert not lab.run(**options).build.cached


def test_cudas_runtime_is_found_where_pip_puts_it(lab):
    """The library has a name that only this copy has."""
    folder = gpu.variables()["LD_LIBRARY_PATH"].partition(":")[0]
    copy = lab.root / "site/nvidia/cu13/lib/libcudart.so.99"
    copy.parent.mkdir(parents=True)
    shutil.copy(f"{folder}/libcudart.so.13", copy)
    script = (
        "import sys; from tvm_harness.in_tvm.backends import cuda_runtime as c; "
        "c._RUNTIME = 'libcudart.so.99';"
        "print(c._runtime_problem().hint); sys.path.append('site'); c.load_from_pip();"
        "print(open('/proc/self/maps').read())"
    )
    said = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "pip install 'nvidia-cuda-runtime==13.*'" in said
    assert str(copy) in said


def test_doctor_checks_each_part(project):
    def abilities(options):
        answer = project.cli("doctor", "--json", f"--tvm-python={options['tvm_python']}")
        return {each["what"]: each for each in json.loads(answer.stdout)["abilities"]}

    working = abilities(machine(project, TVM_HARNESS_EMULATOR_FAULT="old-driver"))
    assert working["build CUDA device code"]["works"]
    found = abilities(machine(project, TVM_HARNESS_EMULATOR_FAULT="old-driver", NVCC_CCBIN="/no"))
    assert found["load CUDA's runtime"]["works"]
    assert "install driver 580 or later" in found["load CUDA's driver"]["detail"]
    assert "NVCC_CCBIN" in found["build CUDA device code"]["detail"]


@pytest.mark.slow
def test_tuning_takes_its_limits_from_the_gpu(project):
    project.model("relu", "g (float[4,64] x) => (float[4,64] y) { y = Relu(x) }")
    python = machine(project)["tvm_python"]
    answer = project.cli(
        "tune", "relu", "--target=cuda", f"--tvm-python={python}", "--trials=1", "--json"
    )
    assert [task["valid"] for task in json.loads(answer.stdout)["tasks"]] == [1], answer.stdout


def test_bench_maps_a_gpus_kernels_to_nodes_beside_a_cpus(project, monkeypatch):
    monkeypatch.setattr("tvm_harness.timing.measuring.gpu_peaks", lambda *_: None)
    project.model("m", "g (float[4,8] x) => (float[4,8] y) { a = Softmax(x) y = Exp(a) }")
    python = machine(project)["tvm_python"]
    words = ("--target=llvm,cuda", "--opt-level=0", f"--tvm-python={python}", "--budget=0.1")
    done = project.cli("bench", "m", *words, "--json")
    assert done.returncode == 0, done.stdout
    cpu, cuda = json.loads(done.stdout)["builds"]
    assert (cpu["target"], cuda["processors"]) == ("llvm", "the GPU")
    for build in (cpu, cuda):
        assert sorted(layer["nodes"] for layer in build["layers"] if layer["nodes"]) == [
            ["a"],
            ["y"],
        ]


# The input and the output. Over RPC, TVM's virtual machine also copies the input.
@pytest.mark.parametrize(("device", "tensors"), [("local", 2), ("loopback", 3)])
def test_a_shared_gpu_is_named_and_the_memory_is_the_runs_own(lab, device, tensors):
    """The other program takes 100 MiB more whenever CUDA is asked for the free memory."""
    lab.model("m", "g (float[1024,256] x) => (float[1024,256] y) { y = Relu(x) }")
    lab.settings("latency.budget = 0.05")
    result = lab.run(suite="latency", device=[device], **planted(lab, "shared"))
    assert result.measurement.run_memory == tensors * 2**20
    assert any("another program was using the GPU" in text for text in result.warnings)


def test_timing_reserves_the_whole_gpu(lab, monkeypatch):
    lab.model("relu")
    lab.settings("latency.budget = 0.05")
    sample, was_free = Lease.sample, []

    def watching(*arguments):
        parts = (f"gpu-0-{number}" for number in range(32))
        was_free.append(not all(locks.was_held_since(name, math.inf) for name in parts))
        return sample(*arguments)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(Lease, "sample", watching)
    result = lab.run(suite="latency", **machine(lab))
    assert set(was_free) == {False}
    assert not any("another program" in text for text in result.warnings)


def test_an_architecture_that_dlight_does_not_know_gets_a_warning(lab):
    lab.model("relu")
    result = lab.run(target=["cuda -arch=sm_90a"], compile_only=True)
    assert any("uses no tensor cores" in text for text in result.warnings)


@pytest.mark.slow
def test_a_float16_product_without_a_record_is_left_to_dlight(project):
    """DLight imports TVM's tensor intrinsics, after the database was applied without them."""
    project.model("relu", "g (float[4,64] x) => (float[4,64] y) { y = Relu(x) }")
    graph = """g (float[4,64] x, float16[128,128] a) => (float[4,64] y, float16[128,128] z)
        { y = Relu(x) z = MatMul(a, a) }"""
    project.model("both", graph)
    how = ("--target=cuda", f"--tvm-python={machine(project)['tvm_python']}", "--tuning-db=db")
    assert project.cli("tune", "relu", "--trials=1", *how).returncode == 0
    done = project.cli("check", "both", "--opt-level=tuned", "--compile-only", *how)
    assert done.returncode == 0, done.stdout
