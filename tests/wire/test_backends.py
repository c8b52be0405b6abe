"""The record of each kind of target: its passes, its options and its arithmetic."""

import json
import re
import sys

import pytest

from tests.helpers.models import ROOT
from tests.helpers.tools import needs_nvcc
from tvm_harness.matrix.levels import find_level
from tvm_harness.steps.build import pipeline_of
from tvm_harness.wire.arithmetic import Arithmetic
from tvm_harness.wire.backends import BACKENDS, CPU, CUDA, OWN_PASSES, passes_for
from tvm_harness.wire.build_options import NO_FAST_MATH_VARIABLE
from tvm_harness.wire.build_spec import PassCall

A_GPU = "cuda -arch=sm_80"


@pytest.mark.parametrize("backend", BACKENDS.values(), ids=BACKENDS)
def test_fast_runs_exactly_the_own_passes_of_its_back_end(backend):
    passes = passes_for(backend, find_level("fast", {}).passes)
    own = {call.name: call.code for call in passes if call.name in OWN_PASSES}
    assert own == backend.own_passes


def test_a_users_pipeline_gets_an_own_pass_only_where_it_is_defined():
    calls = [PassCall("PackWeights")]
    assert [call.code for call in passes_for(CPU, calls)] == ["cpu.packing:pack_weights"]
    assert passes_for(CUDA, calls) == ()


@pytest.mark.parametrize(
    ("target", "level", "options", "functions"),
    [
        (A_GPU, "2", ("fast-math", "dlight"), "fast-math"),
        (A_GPU, "2-no-fast-math", ("dlight",), "exact"),
        (A_GPU, "2-no-dlight-no-FuseOps", ("fast-math",), "fast-math"),
        (A_GPU, "fast", ("cuda-graph", "dlight"), "exact"),
        (A_GPU, "fast-no-cuda-graph", ("dlight",), "exact"),
        (A_GPU, "fast-no-ScheduleKernels", ("cuda-graph", "dlight"), "exact"),
        ("opencl", "2", ("dlight",), "opencl"),
        ("llvm", "2-no-dlight", (), "exact"),
    ],
)
def test_an_option_is_not_a_pass(lab, target, level, options, functions):
    lab.model("m")
    session, (case,) = lab.open(levels=level, target=[target])
    pipeline = pipeline_of(session, case)
    assert case.id.endswith(level)
    assert pipeline.options == options
    assert set(pipeline.without) <= {"FuseOps", "ScheduleKernels"}
    assert session.arithmetic_of(case) == Arithmetic(functions=functions)


def test_tvms_own_variable_turns_fast_math_off(lab, monkeypatch):
    lab.model("m")
    session, (case,) = lab.open(target=[A_GPU])
    monkeypatch.setenv(NO_FAST_MATH_VARIABLE, "1")
    assert session.arithmetic_of(case) == Arithmetic()


@needs_nvcc
def test_the_documented_way_to_add_a_pass_for_one_kind_of_target(project, own_harness):
    def check(*options):
        done = project.cli_process("check", "cube", "--opt-level=fast", "--json", *options)
        return json.loads(done.stdout)["cases"][0]

    project.model("cube", "g (float[8] x) => (float[8] y) <float e = {3}> { y = Pow(x, e) }")
    without_it = check("--device=emulated-cuda")
    on_the_cpu = check()

    section = (ROOT / "docs/contributing.md").read_text().partition("### A pass for one kind")[2]
    source = re.search(r"(?s)```python\n(.*?)```", section)[1]
    (line,) = re.findall(r"(?m)^\+(.*\n)", section)
    (own_harness / "in_tvm/fast/cubes.py").write_text(source)
    records = own_harness / "wire/backends.py"
    start = '_gpu("cuda"),\n    fast_rewrites=(\n'
    records.write_text(records.read_text().replace(start, start + line))

    on_the_gpu = check("--device=emulated-cuda")
    assert on_the_gpu["outcome"] == "pass"
    assert "CubesToProducts" in on_the_gpu["build"]["changed_by"]
    assert on_the_gpu["build"]["program"] != without_it["build"]["program"]
    after = check()
    assert after["build"]["program"] == on_the_cpu["build"]["program"]
    assert after["conditions"] == on_the_cpu["conditions"]

    options = ("--device=emulated-cuda", "--opt-level=fast", "--out=export")
    assert project.cli_process("assess", "cube", *options).returncode == 0
    script = (project.root / "export/build.py").read_text()
    assert "def cubes_to_products" in script
    assert "def pack_weights" not in script
    assert project.cli_process("emulate", sys.executable, "export/build.py").returncode == 0
