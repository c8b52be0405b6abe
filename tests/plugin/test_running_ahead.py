"""Plain pytest uses every core, and still behaves as pytest's users expect."""

import os
import pty
import re
import signal
import subprocess
import sys

import pytest

from tests.helpers.models import PRODUCT
from tests.helpers.processes import wait_until
from tests.runner.test_jobs import MEETING
from tvm_harness.report.progress import RunProgress
from tvm_harness.runner import run
from tvm_harness.store.runs import run_folders

COUNTING = """
import pathlib

def count(module):
    with pathlib.Path(__file__).with_name("builds").open("a") as file:
        file.write("x")
    return module

def refuse(module):
    count(module)
    raise ValueError("no")
"""


@pytest.fixture(autouse=True)
def _two_cores(monkeypatch):
    monkeypatch.setattr("tvm_harness.matrix.config.cases_at_once", lambda: 2)


@pytest.fixture
def phases(monkeypatch):
    """Each phase of a case as it starts: `check` or `time`, and the model."""
    started, real = [], run._after

    def after(session, planned, before, phase):
        started.append(("time" if before.seconds else "check", planned.case.model.name))
        return real(session, planned, before, phase)

    monkeypatch.setattr(run, "_after", after)
    return started


@pytest.mark.parametrize(
    ("options", "passed"), [((), 2), (("-p", "no:xdist"), 2), (("-n0",), 0), (("--pdb",), None)]
)
def test_two_builds_meet_unless_one_at_a_time_is_asked_for(project, monkeypatch, options, passed):
    monkeypatch.setattr("_pytest.debugging.post_mortem", lambda *_: None)
    project.write("meeting.py", MEETING)
    project.write("patience", "120" if passed else "0.2")
    project.settings("opt-levels = ['meet']", meet=["meeting:wait_for_another"])
    project.model("a")
    project.model("b", PRODUCT)
    project.pytest("suites/", *options).assert_outcomes(
        passed=passed or 0, failed=0 if passed else 2
    )


def test_the_longest_start_first_the_timings_come_last_and_the_order_is_pytests(project, phases):
    project.suite("latency")
    project.suite("shapes")
    project.settings("opt-levels = [0]\nlatency.budget = 0.1")
    for name in "abcd":
        project.model(name)
    project.write(
        "results/runs/durations.json",
        '{"format": 1, "seconds": {"d-llvm-O0": 50, "c-llvm-O0": 40}}',
    )
    said = project.pytest("suites/", "-v", "--opt-level=0", "--durations=1")
    assert {model for _, model in phases[:2]} == {"c", "d"}
    assert [phase for phase, _ in phases] == ["check"] * 12 + ["time"] * 4
    reported = [line.split()[0] for line in said.outlines if " PASSED" in line]
    collected = project.pytest("suites/", "--opt-level=0", "--collect-only", "-q").outlines
    assert reported == collected[:12]
    assert [case.test for case in project.last_run().cases] == reported
    assert re.search(r"\ds call +suites/", said.stdout.str())


def test_x_reports_and_stores_nothing_after_the_first_failure(project):
    project.model("a")
    project.shipped("lstm_step")
    project.model("z")
    project.pytest("suites/", "-x", "--opt-level=0").assert_outcomes(passed=1, failed=1)
    assert [case.model for case in project.last_run().cases] == ["a", "lstm_step"]


@pytest.mark.parametrize("function", ["count", "refuse"])
def test_a_program_is_built_once_for_all_suites(project, function):
    project.suite("devices")
    project.suite("latency")
    project.write("counting.py", COUNTING)
    project.settings("latency.budget = 0.1", own=[f"counting:{function}", "LegalizeOps"])
    project.model("m")
    project.pytest("suites/", "--opt-level=own", "--update-expectations")
    outcome = "pass" if function == "count" else "compile-error"
    assert [case.outcome for case in project.last_run().cases] == [outcome] * 4
    assert (project.root / "builds").read_text() == "x"


SKIPPING = {
    "body": "def test_it(case, runner):\n    if case.model.name == 'b':\n        pytest.skip()\n",
    "fixture": "@pytest.fixture(autouse=True)\ndef only_a(case):\n"
    "    if case.model.name == 'b':\n        pytest.skip()\n\ndef test_it(case, runner):\n",
    "hook": "def test_it(case, runner):\n",
    "mark": "def test_it(case, runner):\n",
}
HOOKS = {
    "hook": "def pytest_runtest_setup(item):\n    if '[b-' in item.name:\n        pytest.skip()",
    "mark": "def pytest_itemcollected(item):\n"
    "    item.add_marker(pytest.mark.skipif('[b-' in item.name, reason='no'))",
}


@pytest.mark.parametrize("how", SKIPPING)
def test_a_case_that_its_test_skips_is_never_started(project, phases, how):
    project.write("suites/conftest.py", f"import pytest\n{HOOKS.get(how, '')}")
    test = f"import pytest\n{SKIPPING[how]}    runner.run(case).assert_ok()\n"
    project.write("suites/test_accuracy.py", test)
    for name in "abc":
        project.model(name)
    project.pytest("suites/", "--opt-level=0").assert_outcomes(passed=2, skipped=1)
    assert sorted(model for _, model in phases) == ["a", "c"]


def test_a_users_own_test_runs_before_the_cases_after_it(project):
    project.write("faults.json", '{"x": "R.add(y, c(1))"}')
    project.settings(planted="by_expression")
    fixes = "def test_first():\n    open('faults.json', 'w').write('{\"x\": \"y\"}')"
    project.write("suites/test_b.py", fixes)
    project.write("suites/test_c.py", (project.root / "suites/test_accuracy.py").read_text())
    project.model("m")
    said = project.pytest("suites/test_b.py", "suites/test_c.py", "--opt-level=planted")
    said.assert_outcomes(passed=2)


def test_a_clean_run_fits_one_screen(project):
    project.suite("latency")
    project.suite("shapes")
    project.settings("latency.budget = 0.1")
    for number in range(9):
        project.model(f"m{number}")
    said = project.pytest("suites/", "--opt-level=0", "--update-baseline")
    assert said.ret == 0
    said = project.pytest("suites/", "--opt-level=0", "-q")
    assert len(said.outlines) <= 24
    said.stdout.fnmatch_lines(["accuracy  9 cases: 9 passed", "*run: tvm-harness report"])
    assert "m8-llvm-O0" in project.cli("report").stdout


def test_the_estimate_follows_the_pace_of_checks_and_then_of_timings():
    progress = RunProgress({"long": 6.0, **dict.fromkeys("abcdef", 1.0)}, set("abcdef"))
    assert progress.describe(5) == "0 of 7 tests in 5 s"
    progress.note_finished("long", 30)
    assert progress.describe(30) == "1 of 7 tests in 30 s, about 33 s left"
    for name in "abcdef":
        progress.note_checked(name, 40)
    for count, name in enumerate("abc", 1):
        progress.note_finished(name, 40 + 10 * count)
    assert progress.describe(70) == "4 of 7 tests in 70 s, about 30 s left"


@pytest.mark.integration
def test_a_terminal_gets_one_line_and_a_kill_loses_no_result(project):
    project.settings(stuck="hang")
    project.model("a", manifest='opt-levels = ["stuck"]')
    project.model("b", manifest="opt-levels = [0]")
    project.write(
        "suites/conftest.py", "def pytest_collection_modifyitems(items):\n    items.sort(key=str)"
    )
    ours, theirs = pty.openpty()
    streams = {"stdout": theirs, "stderr": theirs, "env": os.environ | {"TERM": "xterm"}}
    with subprocess.Popen([sys.executable, "-m", "pytest", "suites/"], **streams) as process:
        try:
            shown = b""
            while b"1 of 2 tests in" not in shown or not shown.endswith(b"\x1b8"):
                shown += os.read(ours, 4096)
            wait_until(lambda: any(run_folders(project.results)[-1].glob("cases.jsonl")))
        finally:
            process.send_signal(signal.SIGKILL)
            os.close(ours)
            os.close(theirs)
    assert b"\n" not in shown[shown.index(b" of 2 tests in") :]
    assert [case.model for case in project.last_run().cases] == ["b"]


@pytest.mark.integration
def test_under_xdist_the_timed_cases_are_built_before_any_is_timed(project):
    project.suite("latency")
    project.settings("latency.budget = 0.1")
    for name in "abc":
        project.model(name, f"g (float[{ord(name)}] x) => (float[{ord(name)}] y) {{ y = Relu(x) }}")
    said = project.pytest_process("suites/test_latency.py", "--opt-level=0", "-n2", "--no-cache")
    said.assert_outcomes(passed=3)
    assert [case.build.cached for case in project.last_run().cases] == [True] * 3
