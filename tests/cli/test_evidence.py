"""What the gate takes for the latest run, what it lists as unchecked, and errors of our own."""

import json

import pytest

from tests.helpers import invented
from tests.helpers.models import SIGMOID
from tests.helpers.sabotage import LEVEL, plant, set_up
from tvm_harness.report import terminal
from tvm_harness.steps import observe


def test_assess_does_not_turn_a_red_gate_green(project):
    set_up(project)
    plant(project.root, "other_dtype")
    project.cli("check", "m", LEVEL)
    red = project.last_run().id
    assert project.cli("assess", "m", "--opt-level=0").returncode == 0
    assert project.cli("gate").returncode == 1
    assert (project.results / "runs/latest").resolve().name == red


def test_without_a_run_of_the_suites_the_gate_is_not_green(project):
    set_up(project)
    run = json.loads(project.cli("assess", "m", "--opt-level=0", "--json").stdout)["run"]
    done = project.cli("gate")
    assert done.returncode == 2
    assert run in done.stderr
    assert project.cli("gate", run).returncode == 0


@pytest.mark.parametrize("form", ["gate", "terminal", "markdown", "json", "csv", "html"])
def test_every_format_names_a_skipped_input_set(project, form):
    project.model("m", SIGMOID)
    project.settings("input-sets-budget = 0")
    assert project.cli("check", "m", "--opt-level=0").returncode == 0
    done = project.cli(*(["gate"] if form == "gate" else ["report", f"--format={form}"]))
    assert "not run with large values or other values" in done.stdout


def test_a_pass_without_the_failing_input_set_is_no_fix(project):
    set_up(project)
    plant(project.root, "crash_on_large_values")
    project.cli("check", "m", LEVEL)
    set_up(project, settings="input-sets-budget = 0")
    assert "Fixed" not in project.cli("check", "m", LEVEL).stdout
    set_up(project)
    assert "Broke" not in project.cli("check", "m", LEVEL).stdout


# It ends as a report for the terminal does.
NOTES = "my own notes\nbest run (lr 0.01, seed 42)\n"


def broken(*_, **__):
    raise KeyError("a bug of ours")


@pytest.mark.parametrize("command", ["check", "assess", "triage", "pytest"])
def test_a_bug_of_ours_in_a_case_exits_3(project, monkeypatch, command):
    project.model("m")
    monkeypatch.setattr(observe, "compare", broken)
    if command == "pytest":
        assert project.pytest("suites", "--opt-level=0").ret == 3
    else:
        assert project.cli(command, "m", "--opt-level=0").returncode == 3


def test_a_bug_of_ours_in_a_command_exits_3_with_a_traceback(project, monkeypatch):
    invented.store(project.results, invented.run(invented.case()))
    monkeypatch.setattr(terminal, "render", broken)
    done = project.cli("report", "--json")
    assert done.returncode == 3
    assert "Traceback" in done.stderr
    assert "a bug of ours" in json.loads(done.stdout)["error"]


@pytest.mark.parametrize("suffix", [".txt", ".md", ".json", ".csv", ".html"])
def test_a_report_replaces_only_a_report(project, suffix):
    invented.store(project.results, invented.run(invented.case()))
    mine = project.write(f"notes{suffix}", NOTES)
    assert project.cli("report", f"--out={mine}").returncode == 2
    assert mine.read_text() == NOTES
    assert [project.cli("report", f"--out=out{suffix}").returncode for _ in "12"] == [0, 0]


def test_a_report_that_the_user_has_edited_is_not_replaced(project):
    invented.store(project.results, invented.run(invented.case()))
    project.cli("report", "--out=out.md")
    edited = (project.root / "out.md").read_text() + "My remarks."
    project.write("out.md", edited)
    assert "was changed since" in project.cli("report", "--out=out.md").stderr
    assert (project.root / "out.md").read_text() == edited
