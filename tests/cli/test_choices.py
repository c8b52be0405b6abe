"""What the user states is honoured or refused, and every command shows the same warnings."""

import json
import signal
import subprocess

import pytest

from tests.helpers.models import PRODUCT
from tvm_harness.store.project import stated_settings

QUICK = "latency.budget = 0.05"


@pytest.mark.parametrize(
    "words",
    [
        "bundle board --shard=1/2",
        "bundle board --collect --opt-level=2",
        "tune m --opt-level=3",
        "tune m --compile-only",
        "tune m --target=opencl --search=guided",
        "triage m --update-expectations",
        "assess m --device=emulated-cuda --tune=5",
        "assess m --tuning-db=records",
        "bench m --tuning-db=records",
        "check m --tuning-db=records",
        "check m --baseline-python=python",
        "check m --update-baseline --compile-only",
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(project, words):
    project.model("m")
    done = project.cli(*words.split())
    option = words.split()[-1].partition("=")[0]
    assert done.returncode == 2
    assert option in done.stderr or "takes no timings" in done.stderr


@pytest.mark.parametrize("command", ["assess", "bench"])
@pytest.mark.parametrize("levels", [[0, 1, 2, 3], [2]])
def test_a_stated_setting_wins_even_if_it_equals_the_default(project, command, levels):
    project.model("m")
    project.settings(f'{QUICK}\ntargets = ["llvm"]\nopt-levels = {levels}')
    assert project.cli(command, "m").returncode == 0
    assert sorted(case.id for case in project.last_run().cases) == [f"m-llvm-O{n}" for n in levels]


def test_a_new_project_states_no_default(project):
    project.cli("init", "new", "--bare")
    assert stated_settings(project.root / "new") == {}


@pytest.mark.parametrize(
    "words",
    [
        "assess m --opt-level=0 --no-timing",
        "bench m --opt-level=0",
        "triage m --opt-level=0",
        "triage m --opt-level=1 --slower-than=0",
        "gate",
        "report --format=markdown",
        pytest.param("tune m --trials=1", marks=pytest.mark.integration),
    ],
)
def test_every_command_shows_the_warnings_of_check(project, words):
    project.model("m")
    project.settings(QUICK)
    project.write("models/m.inputs.json", json.dumps({"x": [[-1] * 3] * 2}))
    project.write("models/gone.inputs.json", "{}")
    (project.root / "conftest.py").unlink()
    for done in (project.cli("check", "m", "--opt-level=0"), project.cli(*words.split())):
        assert "the reference for output y is constant" in done.stdout
        assert "gone.inputs.json is not used" in done.stdout


@pytest.mark.integration
@pytest.mark.parametrize("command", ["assess", "bench"])
def test_a_killed_command_keeps_the_results_that_it_printed(project, command):
    project.model("m", PRODUCT)
    with project.start("tvm_harness", command, "m", "--opt-level=2", output=subprocess.PIPE) as run:
        assert "pass" in run.stderr.readline()
        run.send_signal(signal.SIGKILL)
    assert [case.outcome for case in project.last_run().cases] == ["pass"]


@pytest.mark.parametrize(
    ("command", "target", "levels"),
    [
        ("check", "llvm", "0,1,2,3"),
        ("assess", "native", "0,1,2,3,fast"),
        ("bench", "native", "fast"),
    ],
)
def test_the_help_of_a_command_has_its_own_defaults(project, command, target, levels):
    text = " ".join(project.cli(command, "--help").stdout.split())
    assert f"string (default {target})" in text
    assert f"name (default {levels})" in text
