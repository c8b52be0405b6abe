"""TVM's real CUDA builds on the emulated GPU."""

import json
import os
import subprocess
import sys

import pytest
from msgspec.structs import replace

from tests.helpers.gpu import rewriting_nvcc
from tests.helpers.models import CASES, FAINT
from tests.helpers.tools import needs_nvcc
from tvm_harness.core.errors import UsageError
from tvm_harness.failures.expectations import status_of
from tvm_harness.store.expectations import Expectations

pytestmark = needs_nvcc
GPU = {"device": ["emulated-cuda"]}
SOFTMAX = "g (float[2,256] x) => (float[2,256] y) { y = Softmax(x) }"
# The result is empty, but TVM computes a negative size for it.
NEGATIVE_SIZE = """g (float[n] x) => (float[?] y)
    <int64[1] start = {0}, int64[1] end = {3000}, int64[1] axis = {0}, int64[1] step = {-1}>
    { y = Slice(x, start, end, axis, step) }"""


def test_an_overrun_with_right_values_is_a_warning_that_names_the_kernel(lab):
    lab.shipped("gemv_writes_past_end")
    for result in (lab.run(**GPU), lab.run(device=["emulated-cuda-loopback"])):
        assert result.outcome == "pass"
        assert result.emulated
        assert result.warnings[0].startswith("overrun in kernel matmul_kernel: it writes 4 bytes")


def test_a_missing_barrier_explains_the_wrong_values(lab, monkeypatch):
    lab.model("softmax", SOFTMAX)
    assert lab.run(**GPU).warnings == ()
    result = lab.run(**rewriting_nvcc(lab, monkeypatch, "s/__syncthreads();//"))
    assert result.outcome == "wrong-values"
    assert "race in kernel softmax_kernel" in result.failure.message


def test_an_instruction_that_it_lacks_is_not_tvms_fault(lab, monkeypatch):
    lab.model("softmax", SOFTMAX)
    result = lab.run(**rewriting_nvcc(lab, monkeypatch, "s/__syncthreads();/__nanosleep(1);/"))
    assert result.outcome == "unsupported"
    assert "lacks the instruction nanosleep.u32, which kernel softmax" in result.failure.message


def test_an_illegal_address_keeps_its_message_though_freeing_then_fails(lab, monkeypatch):
    lab.model("softmax", SOFTMAX)
    stray = "s/__syncthreads();/*(volatile int *)0x7f0000001000 = 1;/"
    result = lab.run(**rewriting_nvcc(lab, monkeypatch, stray))
    assert result.outcome == "run-error"
    assert result.failure.signature == "run | a CUDA kernel made an illegal memory access"
    assert "kernel softmax_kernel: it writes an address" in result.failure.message


@pytest.mark.parametrize(
    ("device", "level", "suite"),
    [
        ("emulated-cuda", "fast", "accuracy"),
        ("emulated-cuda", "0", "cpp"),
        ("emulated-cuda-loopback", "0", "accuracy"),
    ],
)
def test_an_impossible_allocation_is_the_builds_fault_and_not_the_gpus(lab, device, level, suite):
    lab.model("slice", NEGATIVE_SIZE)
    result = lab.run(device=[device], levels=level, suite=suite)
    assert result.outcome == "run-error"
    assert result.failure.signature == "run | the build tries to allocate N bytes for one tensor"


@pytest.mark.integration
def test_triage_reproduces_an_impossible_allocation(project):
    project.model("slice", NEGATIVE_SIZE)
    answer = project.cli("triage", "slice", "--device=emulated-cuda", "--opt-level=0", "--json")
    found = json.loads(answer.stdout)
    assert found["fault"] == "importer"
    again = project.cli_process("emulate", sys.executable, found["reproducer"])
    assert again.returncode == 1
    assert "tries to allocate -8 bytes" in again.stderr


def test_with_and_without_fast_math(lab):
    lab.shipped("pow_square")
    fast, exact = lab.run_all(levels="2,2-no-fast-math", **GPU)
    assert fast.outcome == "wrong-values"
    assert not fast.wrong_outputs[0].finite
    assert exact.outcome == "pass"
    assert fast.build.program != exact.build.program


def test_the_allowance_holds_on_a_gpu_that_errs_as_far_as_it_may(lab, monkeypatch):
    monkeypatch.setenv("TVM_HARNESS_EMULATOR_FAULT", "worst-errors")
    names = ["Tanh", "Sin", "Cos", "Tan", "Exp", "Sigmoid", "Softplus", "Mish", "Erf", "Softmax"]
    nodes = [f"y{n} = {name}(x)" for n, name in enumerate(names)]
    nodes += ["a = Abs(x)", "y10 = Log(a)", "y11 = Pow(a, x)", "y12 = Sqrt(a)", "y13 = Div(x, a)"]
    outputs = ", ".join(f"float[999] y{n}" for n in range(14))
    lab.model("functions", f"g (float[999] x) => ({outputs}) {{ {' '.join(nodes)} }}")
    lab.model("faint", FAINT)
    faint, functions = lab.run_all(levels="2", **GPU)
    assert faint.outcome == "pass", functions.describe()
    assert functions.outcome == "pass", functions.describe()
    assert functions.error > 2e-4


@pytest.mark.slow
def test_the_device_suites_go_by_what_is_known_of_the_target(project):
    project.shipped("pow_square")
    project.model("relu")
    for suite in ("devices", "latency"):
        project.suite(suite)
    options = ["--device=emulated-cuda", "--opt-level=0"]
    project.pytest("suites/test_accuracy.py", *options, "--update-expectations")
    assert "emulated = true" in (project.results / "expectations/accuracy.toml").read_text()
    run = project.pytest("suites/", *options)
    run.assert_outcomes(passed=3, xfailed=3, skipped=2)
    assert all(result.emulated and not result.measurement for result in project.last_run().cases)
    assert "all on the emulated GPU" in project.cli("gate").stdout


def test_a_real_gpus_result_overrules_the_emulators_and_keeps_it(lab):
    lab.shipped("pow_square")
    emulated = lab.run(**GPU)
    real = replace(emulated, device="local", emulated=False)
    without_pass = replace(real, outcome=type(real.outcome).PASS, failure=None)

    def status(result):
        return status_of(result, Expectations(lab.results).of_case(result))

    Expectations(lab.results).update([emulated])
    assert status(real)[0] == "known-failure"
    assert status(without_pass)[0] == "unexpected-pass"
    assert "as on the emulated GPU" in status(without_pass)[1]
    Expectations(lab.results).update([without_pass])
    found = [status(result)[0] for result in (emulated, without_pass, real)]
    assert found == ["known-failure", "ok", "new-failure"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("graph", "fault", "level", "node"),
    [
        (
            # As an input, a tensor with a PyTorch-style name like this would not compile for CUDA.
            """g (float[8] x) => (float[8] y) <float p = {2}>
            { "/norm/Neg" = Neg(x) norm_Neg = Pow("/norm/Neg", p) y = Abs(norm_Neg) }""",
            "fast-math",
            "0-no-fast-math",
            "Pow",
        ),
        (
            (CASES / "matmul_many_batches.onnxtxt").read_text().partition("\n")[2],
            "schedule",
            "0-no-dlight",
            "MatMul",
        ),
    ],
    ids=["fast-math", "schedule"],
)
def test_triage_names_what_only_a_gpu_has(project, graph, fault, level, node):
    project.model("m", graph)
    answer = project.cli("triage", "m", "--device=emulated-cuda", "--opt-level=0", "--json")
    found = json.loads(answer.stdout)
    assert found["fault"] == fault
    assert found["workaround"]["name"] == level
    assert [label.split()[0] for label in found["reduced_nodes"]] == [node]
    again = project.cli_process("emulate", sys.executable, found["reproducer"])
    assert again.returncode == 1
    assert ("is nan" if fault == "fast-math" else "CUDA_ERROR_INVALID_VALUE") in again.stderr


def test_a_bundle_uses_cuda_with_tvms_runtime_alone(project):
    project.model("relu")
    project.cli("bundle", "out", "--device=emulated-cuda", "--opt-level=0", "--model=relu")
    project.cli_process("emulate", "env", "TVM_USE_RUNTIME_LIB=1", sys.executable, "out/run.py")
    assert project.cli("bundle", "--collect", "out").returncode == 0
    assert [result.outcome for result in project.last_run().cases] == ["pass"]


def test_it_serves_tvm_0_26_too(lab, old_python):
    lab.model("softmax", SOFTMAX)
    assert lab.run(tvm_python=old_python, **GPU).outcome == "pass"


def test_what_it_cannot_do_is_rejected_by_name(lab, project):
    lab.model("relu")
    with pytest.raises(UsageError, match="runs only cuda, not llvm"):
        lab.run(target=["llvm"], **GPU)
    project.model("relu")
    for command in (["check", "--latency"], ["tune"]):
        answer = project.cli(*command, "relu", "--device=emulated-cuda")
        assert answer.returncode == 2
        assert "takes no timings" in answer.stderr


def test_plain_cuda_with_no_gpu_fails_and_offers_it(project):
    project.model("relu")
    command = [sys.executable, "-m", "pytest", "suites/", "--target=cuda"]
    variables = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    assert done.returncode != 0
    assert "--device=emulated-cuda" in done.stdout + done.stderr


@pytest.mark.slow
def test_minilms_nan_is_reduced_to_pow_and_blamed_on_fast_math(project):
    model = CASES.parent / "minilm.toml"
    answer = project.cli("triage", model, "--device=emulated-cuda", "--opt-level=0", "--json")
    found = json.loads(answer.stdout)
    assert found["fault"] == "fast-math"
    assert found["reduced_nodes"] == ["Pow '/embeddings/LayerNorm/Pow'"]
