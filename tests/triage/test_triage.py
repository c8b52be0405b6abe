"""`tvm-harness triage` names the pass or the stage at fault."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.helpers.models import without_the_clamp
from tests.helpers.triages import GUILTY, KNOWN, assert_reproduces, reproduce, triage
from tvm_harness.triage.findings import describe


def test_triage_follows_the_input_set_that_fails(project):
    without_the_clamp(project)
    assert project.cli("triage", "m", "--opt-level=planted", "--out=report").returncode == 1
    assert np.load(project.root / "report/reduced.inputs.npz")["x"].max() > 6


@pytest.mark.parametrize("name", GUILTY)
def test_the_pass_at_fault_is_named(lab, name):
    lab.shipped(name)
    found = triage(lab)
    assert found.outcome == KNOWN[name]["0.27"][3]
    assert found.guilty_pass == GUILTY[name]
    assert found.failing_level == "3"
    assert found.passing_level == "2"
    lab.write("pyproject.toml", "[tool" + describe(found).partition("\n[tool")[2])
    assert lab.run(levels="safe").outcome == "pass"


@pytest.mark.parametrize(
    ("name", "fault", "level"),
    [
        ("lstm_step", "importer", "0"),
        ("conv_transpose_output_shape", "importer", "0"),
        ("dyn_resize", "importer", "0"),
        ("dyn_broadcast", "lowering", "0"),
    ],
)
@pytest.mark.integration
def test_where_no_pass_is_at_fault(lab, name, fault, level):
    lab.shipped(name)
    found = triage(lab, "2")
    assert found.guilty_pass is None
    assert found.fault == fault
    assert found.failing_level == level
    assert_reproduces(found)


@pytest.mark.integration
def test_a_real_segfault(lab):
    lab.shipped("conv_batch_norm")
    found = triage(lab, "3-no-FoldConstant")
    assert found.outcome == "crash"
    assert found.guilty_pass == "ConvertLayout"
    assert reproduce(found).returncode == 1


@pytest.mark.integration
def test_a_pass_inside_a_users_function(lab):
    lab.shipped("spatial_gate")
    lab.settings(mine="segfault")
    found = triage(lab, "mine")
    assert found.guilty_pass == "Doomed"
    assert len(found.reduced_nodes) == 1
    assert reproduce(found).returncode == 1


def test_a_fault_that_exposing_hides_is_not_located_that_way(lab):
    graph = "g (float[4] x) => (float[4] y) { a = Neg(x) b = Exp(a) y = Abs(b) }"
    lab.model("chain", graph)
    lab.settings(mine="wrong_unless_watched")
    found = triage(lab, "mine")
    assert "exposing every tensor changes the failure" in found.first_wrong.how


@pytest.mark.integration
def test_the_command_and_its_folder(project):
    project.shipped("matmul_of_row_sum")
    answer = project.cli("triage", "matmul_of_row_sum", "--json", "--add")
    found = json.loads(answer.stdout)
    assert answer.returncode == 1
    assert found["guilty_pass"] == "ExpandMatmulOfSum"
    assert "without ExpandMatmulOfSum: pass" in answer.stderr
    folder = Path(found["reproducer"]).parent
    assert (folder / "after.txt").read_text().count("R.matmul") == 2
    assert "\n+" in (folder / "ir.diff").read_text()
    assert "```diff" in (folder / "report.md").read_text()
    added = project.cli("check", "matmul_of_row_sum_reduced", "--opt-level=3", "--json")
    assert json.loads(added.stdout)["cases"][0]["outcome"] == "wrong-values"

    script = folder / "repro.py"
    assert subprocess.run([sys.executable, script], capture_output=True).returncode == 1
    lines = script.read_text().splitlines(keepends=True)
    script.write_text("".join(line for line in lines if "the pass at fault" not in line))
    assert subprocess.run([sys.executable, script], capture_output=True).returncode == 0


def test_a_model_that_passes(project):
    answer = project.cli("triage", project.model("relu"))
    assert answer.returncode == 0
    assert "relu passes at O0, O1, O2, O3" in answer.stdout
