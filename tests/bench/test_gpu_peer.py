"""A build on a GPU is compared with onnxruntime on that GPU, or else the tables say otherwise."""

import json
import shlex
import sys

import pytest

from tests.helpers.awkward_models import with_weights
from tests.helpers.gpu import machine
from tests.helpers.models import DATA
from tests.helpers.tools import needs_nvcc

pytestmark = [needs_nvcc, pytest.mark.integration]
CHAIN = """g (float[8,16] x) => (float[8,16] y)
    { a = MatMul(x, w16x16) b = MatMul(a, w16x256) c = Softmax(b) y = MatMul(c, w256x16) }"""


@pytest.fixture
def on_a_gpu(project, monkeypatch):
    """Runs a command on the emulator, which it takes for a real GPU."""
    monkeypatch.setenv("NVCC_OF_THE_TEST", "keeps PTX")
    monkeypatch.setattr("tvm_harness.timing.measuring.gpu_peaks", lambda *_: None)
    monkeypatch.setattr("tvm_harness.devices.fingerprint.GPU_NAME", "another name")
    project.model("m", with_weights(CHAIN))
    project.settings("latency.budget = 0.1")
    python = machine(project)["tvm_python"]
    return lambda *words: project.cli(
        *words, "m", "--target=cuda", "--opt-level=fast", f"--tvm-python={python}"
    )


def peer_python(project, fault=""):
    variables = {"PYTHONPATH": DATA / "gpu_peer", "PEER_FAULT": fault}
    variables["PEER_LOG"] = project.root / "peer.log"
    words = shlex.join([*(f"{name}={value}" for name, value in variables.items()), sys.executable])
    project.write("peer/bin/python", f'#!/bin/sh\nexec env {words} "$@"\n').chmod(0o755)
    return f"--peer-python={project.root / 'peer'}"


def timed_sessions(project):
    return list(map(json.loads, (project.root / "peer.log").read_text().splitlines()))


@pytest.mark.parametrize(("fault", "graph"), [("", 1), ("no-graph", 0)])
def test_the_peer_is_timed_at_equal_precision_and_at_its_fastest(project, on_a_gpu, fault, graph):
    (build,) = json.loads(on_a_gpu("bench", peer_python(project, fault), "--json").stdout)["builds"]
    described = [(each["name"], each["device"], each["precision"]) for each in build["peers"]]
    assert described == [
        ("onnxruntime", "GPU", "float32"),
        ("onnxruntime with TF32", "GPU", "tf32"),
    ]
    assert build["onnxruntime_seconds"] == build["peers"][0]["seconds"]
    assert "onnxruntime's time with TF32" in build["conclusion"]
    usual = {"enable_cuda_graph": graph, "x": "cuda", "y": "cuda", "override": None}
    assert timed_sessions(project) == [usual | {"use_tf32": 0}, usual | {"use_tf32": 1}]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("no-cudnn", "did not start"), ("on-the-cpu", "on the CPU, above all in MatMul")],
)
def test_a_peer_that_falls_back_to_the_cpu_is_not_reported(project, on_a_gpu, fault, cause):
    found = json.loads(on_a_gpu("bench", peer_python(project, fault), "--json").stdout)
    assert found["builds"][0]["peers"] == []
    assert cause in "".join(found["not_measured"])


def test_without_the_peer_nothing_rests_on_the_cpus_time(on_a_gpu):
    (build,) = json.loads(on_a_gpu("bench", "--json").stdout)["builds"]
    assert "onnxruntime" not in build["conclusion"]
    assert {layer["onnxruntime_seconds"] for layer in build["layers"]} == {None}
    seconds = [layer["seconds"] for layer in build["layers"]]
    assert seconds == sorted(seconds, reverse=True)
    # The kernels inside its CUDA graph are timed too.
    assert sorted(node for layer in build["layers"] for node in layer["nodes"]) == [*"abcy"]


@pytest.mark.parametrize("words", [["bench"], ["assess"]])
def test_without_the_peer_each_table_says_that_its_time_is_the_cpus(on_a_gpu, words):
    assert "onnxruntime on the CPU" in on_a_gpu(*words).stdout


def test_the_latency_suite_stores_both_peers_and_the_setting_names_the_python(project, on_a_gpu):
    peer_python(project)
    project.settings('latency.budget = 0.1\npeer-python = "peer"')
    on_a_gpu("check", "--update-baseline")
    assert "against onnxruntime with TF32" in project.cli("report", "--format=markdown").stdout


def test_a_python_that_cannot_be_the_peer_is_refused_by_name(project, on_a_gpu):
    for option, cause in (
        (peer_python(project, "cpu-package"), "has no CUDAExecutionProvider"),
        ("--peer-python=nowhere", "nowhere: no such Python"),
    ):
        done = on_a_gpu("bench", option)
        assert done.returncode == 2
        assert cause in done.stderr


def test_the_option_is_refused_on_a_cpu(project):
    project.model("relu")
    assert "no effect" in project.cli("bench", "relu", peer_python(project)).stderr


def test_doctor_says_how_to_get_the_peer(project):
    def peer(*words):
        abilities = json.loads(project.cli("doctor", "--json", *words).stdout)["abilities"]
        return next(each for each in abilities if each["what"] == "time onnxruntime on a GPU")

    assert "install onnxruntime-gpu" in peer()["detail"]
    assert peer(peer_python(project))["detail"] == "onnxruntime 9.9"
