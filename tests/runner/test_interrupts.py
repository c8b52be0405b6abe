"""A slow step reports progress, and an interrupt loses no result and leaves no process."""

import signal
import subprocess

import psutil
import pytest

from tests.helpers.models import PRODUCT
from tests.helpers.processes import is_alive, wait_until

pytestmark = pytest.mark.integration


@pytest.mark.parametrize(
    ("number", "workers"),
    [(signal.SIGINT, "-n0"), (signal.SIGKILL, "-n0"), (signal.SIGKILL, "-n1")],
)
def test_an_interrupted_run_leaves_no_process_and_loses_no_result(project, number, workers):
    project.model("relu")
    project.settings(stuck="hang")
    process = project.start("pytest", "suites/", "--opt-level=0,stuck", workers)
    try:
        wait_until((project.root / "hanging").exists, 120)
        wait_until(lambda: any(project.results.glob("runs/*/cases.jsonl")))
        family = psutil.Process(process.pid).children(recursive=True)
        assert len(family) >= 4
    finally:
        process.send_signal(number)
        process.wait(60)
    wait_until(lambda: not any(map(is_alive, family)))
    run = project.last_run()
    assert [case.id for case in run.cases] == ["relu-llvm-O0"]
    assert not run.complete


def test_a_long_build_reports_progress_and_ctrl_c_prints_the_summary(project):
    project.model("relu")
    project.settings(stuck="hang")
    words = ["check", "relu", "--opt-level=0,stuck", "--jobs=2"]
    with project.start("tvm_harness", *words, output=subprocess.PIPE) as process:
        try:
            waiting = {"relu-llvm-O0: pass", "relu-llvm-stuck: stage passes, Endless ("}
            while waiting:
                line = process.stderr.readline()
                assert line, f"it never said {waiting}"
                waiting = {words for words in waiting if words not in line}
            family = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.send_signal(signal.SIGINT)
        summary, said = process.communicate(timeout=60)
    assert process.returncode == 130
    assert "Traceback" not in said
    assert "1 case: 1 passed" in summary
    assert "The run stopped before its end." in summary
    run = project.last_run()
    assert not run.complete
    assert run.planned == ("relu-llvm-stuck",)
    assert len(run.cases) == 1
    wait_until(lambda: not any(map(is_alive, family)))


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_pytest_reports_progress_and_ctrl_c_prints_the_summary(project, workers):
    project.model("relu")
    project.settings(stuck="hang")
    sooner = """
from tvm_harness import plugin
plugin._SLOW_STAGE_SECONDS = plugin.progress._FIRST_LOG_SECONDS = plugin.progress._LOG_SECONDS = 1
"""
    project.write("conftest.py", (project.root / "conftest.py").read_text() + sooner)
    words = ["suites/", "--opt-level=0,stuck", workers]
    with project.start("pytest", *words, output=subprocess.PIPE) as process:
        try:
            assert any("relu-llvm-stuck: stage passes, Endless (" in s for s in process.stderr)
        finally:
            process.send_signal(signal.SIGINT)
        assert "1 case: 1 passed" in process.communicate(timeout=60)[0]


def test_an_interrupted_bundle_holds_what_was_built_and_reports_the_rest(project):
    project.model("relu")
    project.settings(stuck="hang")
    words = ["bundle", "out", "--opt-level=0,stuck", "--jobs=1"]
    with project.start("tvm_harness", *words, output=subprocess.PIPE) as process:
        wait_until((project.root / "hanging").exists, 120)
        process.send_signal(signal.SIGINT)
        assert "Packed 1 of 2 cases" in process.communicate(timeout=60)[0]
    subprocess.run(["python", "out/run.py"], check=True)
    collected = project.cli("bundle", "--collect", "out")
    assert collected.returncode == 1
    assert "1 case did not run" in collected.stdout
    assert "relu-llvm-stuck: has no result" in project.cli("gate").stdout


def test_ctrl_c_in_tuning_gives_the_summary_so_far(project):
    project.model("product", PRODUCT)
    with project.start("tvm_harness", "tune", "product", output=subprocess.PIPE) as process:
        assert any(line.startswith("[2/256]") for line in process.stderr)
        process.send_signal(signal.SIGINT)
        summary = process.communicate(timeout=60)[0]
    assert process.returncode == 130
    assert "matmul" in summary
    assert "Interrupted" in summary
