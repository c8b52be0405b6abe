"""A known defect excuses only itself, and a hunt that checked nothing is not green."""

import json
import shutil
import signal
import time

import pytest

from tests.helpers.models import HEADER, ROOT, SIGMOID
from tests.helpers.sabotage import LEVEL, plant, set_up
from tvm_harness.hunt.pass_edits import edit_by

DEFECT = """format = 1
[[defect]]
name = "old"
outcome = "compile-error"
fault = "pass"
guilty-pass = "sabotage:pipeline"
operators = ["Sigmoid"]
nodes = 1
message = "an old defect"
level = "sabotaged"
seed = 1
graph = 0
"""


def with_known_defect(project, sabotage, keys='target = "llvm"'):
    set_up(project)
    plant(project.root, sabotage)
    project.write("results/defects/old.onnxtxt", HEADER + SIGMOID)
    project.write("results/defects/old.inputs.json", '{"x": [1, 2, 3, 4]}')
    return project.write("results/defects.toml", DEFECT + keys)


def hunt(project, graphs, *options):
    done = project.cli("hunt", LEVEL, "--seed=1", f"--graphs={graphs}", "--json", *options)
    return done.returncode, json.loads(done.stdout)


def test_a_known_defect_does_not_lend_its_name_to_another_error(project):
    with_known_defect(project, "nothing_compiles")
    code, found = hunt(project, 0)
    assert code == 1
    assert [(d["message"], d["known"]) for d in found["defects"]] == [
        ("nothing compiles any more", False)
    ]


def test_a_hunt_in_which_nothing_compiles_fails_even_once_that_is_known(project):
    set_up(project)
    plant(project.root, "nothing_compiles")
    hunt(project, 2)
    code, found = hunt(project, 2)
    assert all(defect["known"] for defect in found["defects"])
    assert code == 1
    assert found["unchecked"][0]["reason"] == "none of 2 graphs could be run at sabotaged"


@pytest.mark.parametrize(
    ("keys", "is_fixed"),
    [
        ('target = "llvm"\ntvm = "0.1.0"', True),
        ('target = "llvm"\ntvm = "0.99.0"', False),
        ('target = "llvm-skylake"', False),
        ('target = "llvm"\ndevice = "pi"', False),
    ],
)
def test_only_a_hunt_that_could_have_met_a_defect_marks_it_as_fixed(
    project, monkeypatch, keys, is_fixed
):
    monkeypatch.setattr("tvm_harness.hunt.campaign.neighbours_each", lambda _: 3)
    file = with_known_defect(project, None, keys)
    assert hunt(project, 0, "--update-expectations")[0] == 0
    assert ("mended-in" in file.read_text()) is is_fixed


@pytest.mark.integration
def test_a_killed_hunt_leaves_no_temporary_files_and_resumes_without_its_folders(
    project, monkeypatch
):
    set_up(project)
    plant(project.root, "nothing_compiles")
    monkeypatch.setenv("TMPDIR", str(temporary := project.write("tmp/.keep", "").parent))
    process = project.start("tvm_harness", "hunt", LEVEL, "--seed=1", "--graphs=5000")
    while not any(path.stat().st_size for path in project.results.glob("runs/hunt-*.jsonl")):
        assert process.poll() is None
        time.sleep(0.1)
    process.send_signal(signal.SIGKILL)
    process.wait()
    shutil.rmtree(project.results / "triage")
    code, found = hunt(project, 2)
    assert code == 1
    assert len(found["defects"]) == 1
    assert [path for path in temporary.iterdir() if "-locks-" not in path.name] == [
        temporary / ".keep"
    ]


def test_two_operators_that_meet_the_same_rewrite_are_one_defect(lab):
    lab.write("narrow_faults.py", (ROOT / "benchmarks/hunt/narrow_faults.py").read_text())
    lab.settings('pipelines.narrow = "narrow_faults:passes"')
    lab.model("a", "g (float[2] x) => (float[2] y) { y = Mul(x, x) }")
    lab.model("b", "g (float[2] x) => (float[1] y) { y = ReduceSumSquare(x) }")
    lab.model("c", "g (float[2] x, float[2] w) => (float[6] y) { y = Concat<axis = 0>(x, x, w) }")
    session, (a, b, c) = lab.open(levels="narrow")
    assert edit_by(session, a, "SquareByDoubling", None).operators == ("multiply",)
    assert edit_by(session, b, "SquareByDoubling", None).operators == ("multiply",)
    assert edit_by(session, c, "ReorderLongConcat", None).operators == ("concat",)
