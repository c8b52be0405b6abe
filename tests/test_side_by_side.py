"""Commands run several cases at once, say what is taking long, and stop well."""

import json
import signal
import subprocess
import threading

import psutil
import pytest

from support import PRODUCT, is_alive, wait_until
from tvm_harness.workers import capacity
from tvm_harness.workers.threads import as_finished

MEETING = """
import os, pathlib, time

def wait_for_another(module):
    here = pathlib.Path(__file__).parent
    (here / f"arrived-{os.getpid()}").touch()
    deadline = time.monotonic() + float((here / "patience").read_text())
    while len(list(here.glob("arrived-*"))) < 2:
        if time.monotonic() > deadline:
            (here / f"arrived-{os.getpid()}").unlink()
            raise RuntimeError("no other build came")
        time.sleep(0.02)
    return module
"""


def stored(answer):
    """Less what depends on the moment, or on which case came first."""
    cases = json.loads(answer.stdout)["cases"]
    programs = {case["id"]: (case.pop("build") or {}).get("program") for case in cases}
    # TVM's own hash of this model, once fused, varies from build to build.
    del programs["dyn_resize-llvm-O2"], programs["dyn_resize-llvm-O3"]
    return [{**case, "seconds": 0, "log": None} for case in cases], programs


@pytest.mark.parametrize(
    ("jobs", "patience", "outcome"), [(2, 120, "pass"), (1, 0.5, "compile-error")]
)
def test_jobs_is_how_many_cases_run_at_once(project, jobs, patience, outcome):
    project.write("meeting.py", MEETING)
    project.write("patience", str(patience))
    project.settings(meet=["meeting:wait_for_another"])
    models = [project.model(name) for name in "ab"]
    answer = project.cli("check", *models, "--opt-level=meet", f"--jobs={jobs}", "--json")
    assert [case["outcome"] for case in json.loads(answer.stdout)["cases"]] == [outcome] * 2


def test_results_and_their_order_do_not_depend_on_jobs(project):
    project.shipped("matmul_of_bias_sum", "dyn_resize", "lstm_step", "bare_conv")
    one, many = (project.cli("check", "*", "--no-cache", "--json", f"--jobs={n}") for n in (1, 5))
    assert (one.returncode, stored(one)) == (many.returncode, stored(many))


@pytest.mark.parametrize("value", ["0", "-1", "1.5", "many"])
def test_a_count_of_jobs_that_makes_no_sense(project, value):
    answer = project.cli("check", project.model("relu"), f"--jobs={value}")
    assert (answer.returncode, "--jobs" in answer.stderr) == (2, True)


def test_timing_holds_the_machine_alone_among_threads(lab, monkeypatch):
    from tvm_harness.suites.latency import check

    busy, overlaps = [], []

    def watched(function, kind):
        def call(*arguments):
            busy.append(kind)
            overlaps.append(sorted(busy))
            try:
                return function(*arguments)
            finally:
                busy.remove(kind)

        return call

    monkeypatch.setattr(check, "observe", watched(check.observe, "build"))
    monkeypatch.setattr(
        check.BaselineComparison, "take", watched(check.BaselineComparison.take, "time")
    )
    lab.model("product", PRODUCT)
    results = lab.run_all(levels="0,1,2,3", suite="latency", jobs=3)
    assert [result.measurement.verdict for result in results] == ["no-baseline"] * 4
    assert [seen for seen in overlaps if "time" in seen] == [["time"]] * 4
    assert ["build", "build"] in overlaps


def test_threads_share_a_board(lab):
    lab.shipped("bare_conv", "scalar_output")
    results = lab.run_all(levels="0,2", device=["loopback"], jobs=4)
    assert [(result.outcome, result.retries) for result in results] == [("pass", ())] * 4


def test_a_long_build_says_where_it_is_and_ctrl_c_sums_up(project):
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
    assert (process.returncode, "Traceback" in said) == (130, False)
    assert "1 case: 1 passed" in summary
    assert "The run stopped before its end." in summary
    run = project.last_run()
    assert (run.complete, run.planned, len(run.cases)) == (False, ("relu-llvm-stuck",), 1)
    wait_until(lambda: not any(map(is_alive, family)))


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_pytest_says_where_a_long_build_is_and_ctrl_c_sums_up(project, workers):
    project.model("relu")
    project.settings(stuck="hang")
    sooner = "\nimport tvm_harness.plugin\ntvm_harness.plugin._SILENT_SECONDS = 1\n"
    project.write("conftest.py", (project.root / "conftest.py").read_text() + sooner)
    words = ["suites/", "--opt-level=0,stuck", workers]
    with project.start("pytest", *words, output=subprocess.PIPE) as process:
        try:
            assert any("relu-llvm-stuck: stage passes, Endless (" in s for s in process.stderr)
        finally:
            process.send_signal(signal.SIGINT)
        assert "1 case: 1 passed" in process.communicate(timeout=60)[0]


def test_an_interrupted_bundle_holds_what_was_built_and_owns_up_to_the_rest(project):
    project.model("relu")
    project.settings(stuck="hang")
    words = ["bundle", "out", "--opt-level=0,stuck", "--jobs=1"]
    with project.start("tvm_harness", *words, output=subprocess.PIPE) as process:
        wait_until((project.root / "hanging").exists, 120)
        process.send_signal(signal.SIGINT)
        assert "Packed 1 of 2 cases" in process.communicate(timeout=60)[0]
    subprocess.run(["python", "out/run.py"], check=True)
    collected = project.cli("bundle", "--collect", "out")
    assert (collected.returncode, "1 case did not run" in collected.stdout) == (1, True)
    assert "relu-llvm-stuck: has no result" in project.cli("gate").stdout


def test_ctrl_c_in_tuning_gives_the_account_so_far(project):
    project.model("product", PRODUCT)
    with project.start("tvm_harness", "tune", "product", output=subprocess.PIPE) as process:
        assert any(line.startswith("[2/256]") for line in process.stderr)
        process.send_signal(signal.SIGINT)
        summary = process.communicate(timeout=60)[0]
    assert (process.returncode, "matmul" in summary, "Interrupted" in summary) == (130, True, True)


def test_an_error_in_a_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(as_finished(lambda n: 1 / n, [3, 2, 1, 0], 2))


def test_the_default_follows_a_containers_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(capacity, "_CGROUP", tmp_path)
    monkeypatch.setattr(capacity.os, "sched_getaffinity", lambda _: range(64))
    (tmp_path / "cpu.max").write_text("150000 100000\n")
    (tmp_path / "memory.max").write_text("max\n")
    assert capacity.cases_at_once() == 2
    (tmp_path / "memory.max").write_text(f"{2**29}\n")
    assert capacity.cases_at_once() == 1


def test_models_too_large_to_build_together_take_turns():
    budget, events = capacity.MemoryBudget(1000), []

    def build(name, weights):
        with budget.room_for(weights):
            events.append(name)

    threads = [threading.Thread(target=build, args=pair) for pair in (("huge", 900), ("small", 9))]
    with budget.room_for(150):
        for thread in threads:
            thread.start()
            thread.join(0.5)
        events.append("first")
    for thread in threads:
        thread.join()
    assert events == ["small", "first", "huge"]
