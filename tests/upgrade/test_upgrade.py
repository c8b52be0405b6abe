"""`tvm-harness upgrade`, between TVM 0.26 and 0.27."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import onnx
import pytest

from tests.helpers.models import DATA, PRODUCT
from tests.helpers.projects import cli
from tests.helpers.sabotage import LEVEL, plant, set_up

pytestmark = pytest.mark.skipif(version("apache-tvm").startswith("0.26"), reason="the old TVM")
BY_RELEASE = """
import planted, tvm
def slower(module):
    return planted._plain(module) if tvm.__version__ < "0.27" else planted.slow_kernel(module)
def unfused(module, target):
    return planted.fusing(module, target) if tvm.__version__ < "0.27" else planted._plain(module)
"""


def in_the_new_tvm(name):
    return [f"slow_passes:new_{name}"]


def upgrade(project, *arguments):
    answer = project.cli("upgrade", *arguments, "--json")
    return answer.returncode, json.loads(answer.stdout)


def test_what_a_downgrade_breaks_is_reduced_and_every_report_says_so(project, old_python):
    project.shipped("prelu_per_channel", "lstm_step")
    how = (f"--from={sys.executable}", f"--to={old_python}", "--opt-level=0")
    code, found = upgrade(project, *how, "--out=report.md")
    (broke,) = found["broke"]
    assert code == 1
    assert found["verdict"] == "unsafe"
    assert found["fail_under_both"] == 1
    assert broke["model"] == "prelu_per_channel"
    assert broke["opt_level"] == 0
    assert [node.op_type for node in onnx.load(broke["reduced_model"]).graph.node] == ["PRelu"]
    assert broke["divergence"]["stage"] == "the importer"
    assert "is unsafe: 1 broke" in (project.root / "report.md").read_text()
    for form in ("terminal", "html", "json", "csv"):
        said = project.cli("report", f"--format={form}").stdout
        assert ("it passes under TVM 0.27" if form == "csv" else "unsafe") in said
    assert project.cli("gate", found["run"]).returncode == 1


def test_a_fix_and_a_shared_failure_are_safe_whatever_was_expected(project, old_python):
    project.shipped("prelu_per_channel", "lstm_step")
    code, found = upgrade(project, f"--from={old_python}", "--opt-level=0")
    assert code == 0
    assert found["verdict"] == "safe"
    assert found["broke"] == []
    assert [each["model"] for each in found["fixed"]] == ["prelu_per_channel"]
    assert project.cli("gate", found["run"]).returncode == 0


@pytest.mark.slow
def test_a_slowdown_is_unsafe_and_more_kernels_are_a_note(project, old_python):
    project.model("product", PRODUCT)
    project.write("releases.py", BY_RELEASE)
    pipelines = 'pipelines = { slower = "releases:slower", unfused = "releases:unfused" }'
    project.settings(f"latency.threshold = 1.5\n{pipelines}")
    code, found = upgrade(project, f"--from={old_python}", "--opt-level=slower,unfused")
    assert code == 1
    assert [each["opt_level"] for each in found["slower"]] == ["slower"]
    assert [(each["opt_level"], each["cause"]) for each in found["notes"]] == [
        ("unfused", "more kernels in the same time")
    ]


def test_a_slowdown_names_its_node_and_its_command_shows_it_again(project, old_python):
    project.model("m", "g (float[32,16] x) => (float[32,16] y) { a = Relu(x) [slow] y = Erf(a) }")
    project.settings("latency.threshold = 1.5", own=in_the_new_tvm("repeat_erf"))
    _, found = upgrade(project, f"--from={old_python}", "--opt-level=own")
    (slower,) = found["slower"]
    assert "layer Erf 'slow': " in slower["message"]
    again = project.cli(*shlex.split(slower["repeat"])[1:])
    assert again.returncode == 1
    assert "layer Erf 'slow': " in again.stdout


@pytest.mark.parametrize(
    ("name", "growth"),
    [
        ("copy_relu", ["the memory of a run grew"]),
        ("costly_compile", ["the compile time grew", "the compiler's memory grew"]),
    ],
)
def test_other_costs_are_findings(project, old_python, name, growth):
    project.model("m", "g (float[32,32] x) => (float[32,32] y) { y = Relu(x) }")
    project.settings("latency.threshold = 1e6", own=in_the_new_tvm(name))
    code, found = upgrade(project, f"--from={old_python}", "--opt-level=own")
    assert (code, found["verdict"]) == (1, "unsafe")
    (costlier,) = found["costlier"]
    assert [part.partition(" from ")[0] for part in costlier["message"].split("; ")] == growth


def test_nothing_between_an_environment_and_itself(project):
    project.shipped("matmul_of_row_sum")
    code, found = upgrade(project, f"--from={sys.executable}", "--opt-level=2,3")
    assert code == 0
    assert found["pass_under_both"] == 1
    assert found["fail_under_both"] == 1
    assert not any(found[kind] for kind in ("broke", "fixed", "slower", "faster", "notes"))


def test_a_model_that_cannot_be_read_is_not_safe(project):
    code, found = upgrade(project, project.write("m.onnx", "junk"), f"--from={sys.executable}")
    assert code == 2
    assert found["verdict"] == "unverified"
    assert len(found["not_compared"]) == 4


@pytest.mark.slow
def test_a_real_regression(tmp_path, old_python):
    model = DATA / "exports/bert_ortopt.onnx"
    answer = cli(tmp_path, "upgrade", model, f"--from={old_python}", "--opt-level=3", "--json")
    (broke,) = json.loads(answer.stdout)["broke"]
    assert answer.returncode == 1
    assert broke["after"] == "compile-error"
    assert "arange" in " ".join(broke["divergence"]["only_before"])
    assert subprocess.run([sys.executable, broke["reproducer"]], check=False).returncode == 1


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("one_element", "all_elements"),
        ("slightly_wrong", "slightly_wrong_then_crash"),
        ("slightly_wrong", "nothing_compiles"),
    ],
)
def test_a_failure_that_gets_worse_broke(project, old_python, before, after):
    set_up(project)
    plant(project.root, after, under_old_tvm=before)
    code, found = upgrade(project, f"--from={old_python}", LEVEL, "--budget=0.01")
    assert code == 1
    assert [each["model"] for each in found["broke"]] == ["m"]


def test_it_is_unverified_if_no_case_passes(project):
    project.shipped("lstm_step")
    code, found = upgrade(project, f"--from={sys.executable}", "--opt-level=0")
    assert code == 1
    assert found["verdict"] == "unverified"
    assert "no case passes" in found["unchecked"][-1]["reason"]


def test_an_interrupted_upgrade_says_so(project, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    project.model("m")
    monkeypatch.setattr("tvm_harness.upgrade.comparison.compare_cases", interrupt)
    done = project.cli("upgrade", f"--from={sys.executable}")
    assert done.returncode == 130
    assert "is unverified: it was interrupted" in done.stdout


@pytest.mark.slow
def test_a_checkout_that_both_sides_load_is_not_safe(project, old_python, monkeypatch):
    installed = Path(find_spec("tvm").origin).parent
    shutil.copytree(installed, project.root / "checkout/tvm", copy_function=os.symlink)
    monkeypatch.setenv("PYTHONPATH", str(project.root / "checkout"))
    project.model("m")
    done = project.cli_process("upgrade", f"--from={old_python}", "--opt-level=0")
    assert done.returncode == 1
    assert "is unverified: both sides load the same TVM" in done.stdout


def test_a_constant_that_is_imported_differently_is_named(project, old_python):
    project.misjudged("div_const_i64")
    _, found = upgrade(project, f"--from={sys.executable}", f"--to={old_python}", "--opt-level=0")
    divergence = found["broke"][0]["divergence"]
    assert divergence["stage"] == "the importer"
    assert "12009599006321323" in divergence["only_before"][0]


def test_an_attribute_that_differs_is_named(project, old_python):
    project.model("m", "g (float[8] x) => (float[8] y) { y = LeakyRelu(x) }")
    project.plant(x="R.nn.leakyrelu(x, 0.01 if __import__('tvm').__version__ < '0.27' else 0.5)")
    _, found = upgrade(project, f"--from={old_python}", "--opt-level=planted")
    assert "0.5" in " ".join(found["broke"][0]["divergence"]["only_after"])
