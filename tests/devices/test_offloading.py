"""A target's `libs`. TVM's partitioning is real; its generators for the libraries are mocks."""

import json

import pytest

from tests.helpers.gpu import machine
from tests.helpers.models import DATA
from tests.helpers.tools import needs_nvcc

TARGET = "--target=cuda -libs=cudnn,cublas"
NETWORK = """g (float[1,2,4,4] x, float[3,2,1,1] w, float[48,5] v) => (float[1,5] y) {
    [stem] c = Conv(x, w) t = Tanh(c) f = Flatten(t) [head] y = MatMul(f, v) }"""

MISHANDLED = """g (float[1,2,4,4] x, float[N,2,4,4] batch, float[2,2,3,3] w, float[1,2,4,4] r,
        float[1,2,1,1] b, float[4,8] p, float[8,8] q, float one)
        => (float[1,2,4,4] a, float[?,?,?,?] u, float[?,?,?,?] s, float[4,8] m, float[?,?,?,?] ok) {
    [residual] c = Conv<pads=[1,1,1,1]>(x, w) a = Add(c, r)
    [uneven] u = Conv<pads=[0,0,1,1]>(x, w)
    [symbolic] s = Conv(batch, w)
    [scalar] t = MatMul(p, q) m = Add(t, one)
    [biased] d = Conv(x, w) ok = Add(d, b) }"""


@pytest.fixture
def check(project, monkeypatch):
    monkeypatch.setenv("NVCC_OF_THE_TEST", "keeps PTX")
    mocks = project.write("mocks/sitecustomize.py", (DATA / "mock_libraries.py").read_text())
    python = machine(project, PYTHONPATH=mocks.parent, TVM_CUDA_COMPILE_MODE="nvcc")["tvm_python"]
    return lambda *words: project.cli("check", *words, TARGET, f"--tvm-python={python}")


@needs_nvcc
def test_the_build_calls_the_libraries_and_names_their_layers(project, check):
    project.model("network", NETWORK)
    done = check("network", "--opt-level=0,3,fast,stock", "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    for case in json.loads(done.stdout)["cases"]:
        assert case["build"]["offloaded"] == [
            "Conv 'stem' as cudnn.conv2d.nhwc_ohwi",
            "MatMul 'head' as cublas.matmul",
        ]
        assert "offloaded 2 layers" in case["notes"][0]
        assert not case["build"].get("needs")


@needs_nvcc
def test_what_the_libraries_runtimes_mishandle_is_left_to_tvm(project, check):
    project.model("m", MISHANDLED)
    (case,) = json.loads(check("m", "--opt-level=2", "--json").stdout)["cases"]
    assert case["outcome"] == "pass", case["failure"]
    patterns = sorted(layer.rpartition(" as ")[2] for layer in case["build"]["offloaded"])
    assert patterns == ["cublas.matmul", "cudnn.conv2d.nhwc_ohwi", "cudnn.conv2d.nhwc_ohwi_bias"]


@needs_nvcc
def test_a_run_that_offloads_nothing_says_so_and_is_not_green(project, check):
    project.model("relu")
    done = check("relu", "--opt-level=2")
    assert done.returncode == 1
    assert "nothing was offloaded" in done.stdout
    assert "offloaded no layer" in project.cli("gate").stdout


@pytest.mark.parametrize("target", ["llvm -libs=cblas", "cuda -libs=sort"])
def test_a_library_that_relax_would_ignore_is_refused(project, target):
    project.model("relu")
    done = project.cli("check", "relu", f"--target={target}", "--compile-only")
    assert done.returncode == 2
    assert "no build for" in done.stderr
