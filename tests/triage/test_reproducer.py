"""The standalone reproducer fails for its defect, and only for that."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers.models import SIGMOID
from tests.helpers.tools import needs_nvcc
from tests.helpers.triages import assert_reproduces, triage, without_the_pass_at_fault


@pytest.mark.parametrize(
    ("function", "words"), [("keeps_state", "second run"), ("overwrites_input", "overwrote")]
)
@pytest.mark.integration
def test_a_reproducer_runs_twice_too(project, function, words):
    project.model("m", SIGMOID)
    project.settings(bad=function)
    project.cli("triage", "m", "--opt-level=bad", "--out=report")
    done = subprocess.run([sys.executable, "report/repro.py"], capture_output=True, text=True)
    assert done.returncode == 1
    assert words in done.stderr


@pytest.mark.slow
def test_the_reproducer_is_not_fooled_by_a_mask(lab):
    graph = "g (float[2,4] x) => (float[2,4] y) <float[4] m = {0, 0, 0, -1e9}> { y = Add(x, m) }"
    lab.model("masked", graph)
    lab.settings(mine="zeroed_beside_a_mask")
    found = triage(lab, "mine")
    assert_reproduces(found)
    assert without_the_pass_at_fault(found).stdout == "TVM agrees with onnxruntime.\n"


@pytest.mark.slow
def test_the_reproducer_turns_green_where_the_harness_does(lab):
    """A plain comparison would reject both of these correct results."""
    ranks = """g (float[2,6] x) => (float[2,2] v, int64[2,2] i) <int64[1] k = {2}>
        { v, i = TopK(x, k) }"""
    manifest = """inputs.x.values = [[1, 5, 5, 5, 0, 2], [3, 3, 3, 3, 3, 9]]
        comparators = [{ kind = "top-k", outputs = ["v", "i"] }]"""
    lab.model("ranks", ranks, manifest)
    lab.model(
        "faint",
        "g (float[64] x) => (float[64] y) { y = Sigmoid(x) }",
        "inputs.x.range = [-16, -11]",
    )
    lab.settings(ranks=["planted:other_ties", "planted:no_tie"], faint="wrong_shape")
    for name in ("ranks", "faint"):
        found = triage(lab, name, models=name)
        assert_reproduces(found)
        assert without_the_pass_at_fault(found).returncode == 0


@pytest.mark.integration
def test_a_users_function_runs_every_pass_in_the_harness_and_the_reproducer(lab):
    lab.model("relu")
    lab.settings(mine="wrong_at_level_three")
    found = triage(lab, "mine")
    assert found.outcome == "wrong-values"
    assert found.guilty_pass == "Picky"
    assert_reproduces(found)


@needs_nvcc
@pytest.mark.slow
def test_a_reproducer_for_a_gpu(lab):
    lab.shipped("deconv_after_conv")
    found = triage(lab, "3", target=["cuda -arch=sm_80"], compile_only=True)
    assert found.guilty_pass == "ConvertLayout"
    assert_reproduces(found)
    assert without_the_pass_at_fault(found).stdout == "The model compiles.\n"


@pytest.mark.integration
def test_the_reproducer_serves_git_bisect(lab):
    """It exits 1 only for this defect, and 125 for a TVM that cannot be tested."""
    lab.shipped("matmul_of_bias_sum")
    script = Path(triage(lab, "3").reproducer)
    text = script.read_text()
    for old, new in (
        ("import tvm\n", "import tvm_that_did_not_build\n"),
        ("('ExpandMatmulOfSum')", "('RenamedSince')"),
        ("('ExpandMatmulOfSum')", "('BindSymbolicVars', ({'absent': 1},))"),
    ):
        assert old in text
        script.write_text(text.replace(old, new))
        assert subprocess.run([sys.executable, script], capture_output=True).returncode == 125
