"""A run that fails at its start is still recorded, so the gate cannot judge an older one."""

import json
import signal

import pytest

from tests.helpers import invented
from tests.helpers.invented import case
from tests.helpers.processes import wait_until


@pytest.fixture
def after_a_green_night(project):
    project.model("relu")
    invented.store(project.results, invented.run(case()))
    return project


@pytest.mark.parametrize(
    ("words", "files", "reason"),
    [
        (["--model=relu,gone"], {}, "there is no model or tag 'gone'"),
        (["--device=jetsn"], {}, "did you mean 'jetson'"),
        (["--target=lvm"], {}, "did you mean 'llvm'"),
        (["--target=lvm", "-n1"], {}, "did you mean 'llvm'"),
        (["--opt-levle=3"], {}, "could not read its options"),
        (["--shard=1/2", "--shard=2/2"], {}, "--shard takes one value, and was given 1/2 and 2/2"),
        (["--dim=N=1", "--dim=N=2"], {}, "--dim gives N two sizes"),
        (["suites/test_gone.py"], {}, "stopped before its end"),
        (["-k", "nothing"], {}, "tested nothing"),
        ([], {"suites/test_mine.py": "import nothere"}, "test_mine.py: failed in pytest"),
        ([], {"results/expectations/accuracy.toml": "<<<<<<< HEAD\n"}, "merge-conflict"),
    ],
)
def test_a_run_that_dies_at_its_start_is_the_latest_and_fails(
    after_a_green_night, words, files, reason
):
    project = after_a_green_night
    for name, text in files.items():
        project.write(name, text)
    assert project.pytest("suites/", *words).ret != 0
    gate = project.cli("gate")
    assert gate.returncode == 1, gate.stdout
    assert reason in gate.stdout, gate.stdout


def test_wrong_settings_are_recorded_where_the_settings_keep_results(project):
    project.settings("results = 'elsewhere'\nopt_levels = [0]")
    project.pytest("suites/")
    project.settings("results = 'elsewhere'")
    assert "did you mean 'opt-levels'" in project.cli("gate").stdout


@pytest.mark.integration
def test_a_run_that_is_killed_while_it_collects(after_a_green_night):
    project = after_a_green_night
    project.write("suites/test_slow.py", "import time\nopen('collecting', 'w')\ntime.sleep(100)")
    with project.start("pytest", "suites/") as process:
        wait_until((project.root / "collecting").exists)
        process.send_signal(signal.SIGKILL)
    (project.root / "suites/test_slow.py").unlink()
    assert project.cli("gate").returncode == 1


def test_check_is_recorded_from_its_start_too_and_diff_skips_it(after_a_green_night):
    project = after_a_green_night
    assert project.cli("check", "gone.onnx").returncode == 2
    assert "gone.onnx: no such file" in project.cli("gate").stdout
    assert project.cli("diff").returncode == 1
    project.cli("check", "relu", "--opt-level=0")
    assert json.loads(project.cli("diff", "--json").stdout)["before"] == invented.run().id


@pytest.mark.parametrize("words", [["tests"], ["tests", "-n1"], ["--markers"], ["--fixtures"]])
def test_a_projects_other_tests_leave_no_run(project, words):
    project.write("tests/test_unit.py", "def test_fails(): assert 0")
    project.pytest(*words)
    assert not project.results.exists()
    invented.store(project.results, invented.run(case()))
    project.pytest(*words)
    assert project.last_run().id == invented.run().id
    assert len(list(project.results.glob("runs/2*"))) == 1
