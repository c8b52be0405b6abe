"""Real, small tuning runs."""

import json
import shutil
import signal
import subprocess
from importlib.metadata import version
from pathlib import Path

import psutil
import pytest

from tests.helpers.farm import HOST, free_port
from tests.helpers.models import DATA
from tests.helpers.tools import needs_arm_tools
from tvm_harness.store import tuning_folders as store
from tvm_harness.tune.sampled import Tuner
from tvm_harness.tune.tuning_run import Budget, findings_of, tuning_case
from tvm_harness.workers.log import Log

TWO_TASKS = """g (float[32,48] a, float[48,32] b, float[1,4,10,10] x, float[4,4,3,3] w)
    => (float[32,32] y, float[1,4,8,8] z) { y = MatMul(a, b) z = Conv(x, w) }"""


def tune(lab, trials=4, say=lambda _: None, search="random", seconds=None, **options):
    if not any((lab.root / "models").iterdir()):
        lab.model("two", TWO_TASKS)
    session, (case,) = lab.open(levels="tuned", **options)
    folder, budget = Path(case.level.database), Budget(trials, seconds=seconds)
    with session.log_for(case) as log:
        tuner = Tuner(session, tuning_case(case, folder, 30), budget, log, say, search)
        stop = tuner.run()
    return folder, tuner.reports(), stop and stop.failure


def lines(path):
    return path.read_text().splitlines()


@pytest.mark.parametrize("device", ["local", "loopback"])
def test_a_tuned_build_is_checked_and_says_what_it_used(lab, device):
    _, tasks, failure = tune(lab, device=[device])
    assert failure is None
    assert findings_of(tasks) == []
    assert sum(task.valid for task in tasks) == 4
    result = lab.run(levels="tuned", device=[device])
    assert result.outcome == "pass"
    assert result.notes == ("2 of 2 kernels used a tuning record (100% of the run time)",)
    assert lab.run(levels="tuned", suite="shapes", device=[device]).outcome == "pass"


def test_the_smallest_budget_still_reaches_every_task(lab):
    assert [task.trials for task in tune(lab, trials=None, seconds=0.001)[1]] == [1, 1]


def test_a_missing_task_is_a_fallback_and_a_manifest_can_forbid_it(lab):
    folder, _, _ = tune(lab)
    records = folder / store.DATABASE[1]
    mine = lab.root / "my own database"
    shutil.copytree(folder, mine, ignore=shutil.ignore_patterns("tuning.json", "trials.jsonl"))
    (mine / records.name).write_text(
        "".join(f"{r}\n" for r in lines(records) if r.startswith("[0,"))
    )
    result = lab.run(levels="tuned", tuning_db=str(mine))
    (fallback,) = (kernel for kernel in result.tuned_kernels if not kernel.has_record)
    assert result.outcome == "pass"
    assert 0 < fallback.share < 1
    assert f"fell back: {fallback.name}" in result.warnings[0]
    lab.write("models/two.toml", 'tuning = { database = "../my own database", min-share = 1 }')
    assert lab.run(levels="tuned").outcome == "tuning-error"

    info = json.loads((folder / "tuning.json").read_text()) | {"tvm": "0.1"}
    (mine / "tuning.json").write_text(json.dumps(info))
    assert "stale: it was tuned with TVM 0.1" in lab.run(levels="tuned").failure.message


def test_a_run_resumes_after_a_truncated_record(lab):
    folder, _, _ = tune(lab)
    records = folder / store.DATABASE[1]
    whole = lines(records)
    records.write_text("\n".join(whole) + "\n" + whole[0][:50])
    with (folder / "trials.jsonl").open("a") as journal:
        journal.write('{"workl')
    assert lab.run(levels="tuned").outcome == "pass"
    said = []
    _, tasks, _ = tune(lab, trials=6, say=said.append)
    assert len(said) == 2
    assert sum(task.trials for task in tasks) == 6
    assert lines(records)[:4] == whole
    assert len(lines(records)) == 6


@pytest.mark.parametrize(
    ("tuned_for", "fits"),
    [
        ({"mcpu": "cortex-a72"}, True),
        ({"mcpu": "cortex-a76"}, False),
        ({"mcpu": "cortex-a72", "mtriple": "armv7l-linux-gnueabihf"}, False),
        ({}, False),
    ],
)
def test_a_database_need_not_state_the_architecture_of_its_cpu(lab, tuned_for, fits):
    lab.model("two", TWO_TASKS)
    (folder := lab.root / "database").mkdir()
    (folder / "database_workload.json").touch()
    record = [0, [[], [], {"kind": "llvm", **tuned_for}, []]]
    (folder / "database_tuning_record.json").write_text(json.dumps(record))
    target = "llvm -mtriple=aarch64-linux-gnu -mcpu=cortex-a72"
    result = lab.run(levels="tuned", tuning_db=str(folder), target=[target], compile_only=True)
    assert ("has no valid record" if fits else "tuned for another target") in result.failure.message


def test_a_database_that_does_not_fit_fails(lab):
    lab.model("two", TWO_TASKS)
    assert "there is no tuning database" in lab.run(levels="tuned").failure.message
    folder, _, _ = tune(lab, trials=2)
    arm = {"target": ["llvm -mtriple=aarch64-linux-gnu"], "compile_only": True}
    other = lab.run(levels="tuned", tuning_db=str(folder), **arm)
    assert other.status == "error"
    assert "tuned for another target" in other.failure.message
    lab.model(
        "two", TWO_TASKS.replace("48", "40").replace("4,4,3,3", "4,4,2,2").replace("8,8", "9,9")
    )
    assert "the database is stale" in lab.run(levels="tuned").failure.message
    records = [json.loads(line) for line in lines(folder / store.DATABASE[1])]
    failed = [[workload, [trace, [1e10], *rest]] for workload, (trace, _, *rest) in records]
    (folder / store.DATABASE[1]).write_text("".join(json.dumps(r) + "\n" for r in failed))
    assert "every trial of its tuning failed" in lab.run(levels="tuned").failure.message


def test_a_database_of_the_previous_release_is_rejected(lab, old_python):
    if version("apache-tvm").startswith("0.26"):
        pytest.skip("the installed TVM is the old one")
    tune(lab, trials=2, tvm_python=old_python)
    assert lab.run(levels="tuned", tvm_python=old_python).outcome == "pass"
    result = lab.run(levels="tuned")
    assert result.outcome == "bad-input"
    assert "the database is stale" in result.failure.message


def test_a_task_with_one_candidate_is_fine(lab):
    lab.model("one", "g (float[1] x) => (float[1] y) { y = Neg(x) }")
    _, (task,), failure = tune(lab, trials=50)
    assert failure is None
    assert task.exhausted
    assert findings_of([task]) == []
    assert 1 <= task.trials == task.valid < 50


def test_a_crash_of_the_tuner_is_a_result(lab):
    def kill_the_tuner(_):
        if not killed:
            killed.append(min(forking.children(), key=lambda child: child.pid))
            killed[0].send_signal(signal.SIGSEGV)

    lab.model("two", TWO_TASKS)
    killed, (session, _) = [], lab.open()
    with Log() as log, session.tvm.worker(log, session.config.limits) as worker:
        forking = psutil.Process(worker.pid).parent()
    _, tasks, failure = tune(lab, say=kill_the_tuner)
    assert failure is None
    assert "SIGSEGV" in findings_of(tasks)[0]
    assert tasks[0].valid >= 2


def test_the_check_stops_on_an_unknown_key_or_no_tracker(lab, farm):
    tracker = farm.tracker()
    farm.server(tracker, "nano")
    assert "it has nano" in tune(lab, rpc_tracker=tracker.address, rpc_key="nanno")[2].message
    assert "no tracker" in tune(lab, rpc_tracker=f"{HOST}:{free_port()}")[2].message


def test_the_check_names_a_board_that_cannot_load_what_is_built(lab):
    # As when a cross compiler links against a library that the board lacks.
    script = '#!/bin/sh\ncase "$*" in *.o*) set -- "$@" -Wl,--no-as-needed -L"%s" -lonlyhere;; esac'
    script += '\nexec g++ "$@"\n'
    lab.write("cc", script % lab.root).chmod(0o755)
    lab.write("empty.c", "")
    subprocess.run(["gcc", "-shared", "empty.c", "-o", "libonlyhere.so"], check=True)
    lab.settings(f'devices.board = {{ preset = "loopback", cross-compiler = "{lab.root}/cc" }}')
    _, tasks, failure = tune(lab, trials=100, device=["board"])
    assert "the check before tuning failed in load" in failure.message
    assert "libonlyhere" in failure.message
    assert sum(task.trials for task in tasks) == 0


@needs_arm_tools
@pytest.mark.slow
def test_tuning_for_another_architecture(lab):
    assert tune(lab, device=["qemu-aarch64"])[2] is None
    assert lab.run(levels="tuned", device=["qemu-aarch64"]).outcome == "pass"


def test_a_folder_of_format_1_still_opens(tmp_path):
    folder = shutil.copytree(DATA / "format-1/tuning", tmp_path / "tuning")
    assert store.read_info(folder).tuned == ("matmul",)
    assert [trial.cause for trial in store.open_journal(folder)] == [None, "timeout"]


@pytest.mark.slow
def test_the_command_and_the_opt_in_suite(project):
    project.suite("tuning")
    project.model("two", TWO_TASKS, 'tags = ["tuning"]')
    answer = project.cli("tune", "two", "--trials=5", "--json")
    found = json.loads(answer.stdout)
    assert answer.returncode == 0
    assert sum(task["trials"] for task in found["tasks"]) == 5
    assert "[5/5]" in answer.stderr
    project.suite("devices")
    project.pytest("suites/", "--opt-level=tuned").assert_outcomes(passed=3)
    assert "test_tuning" not in project.pytest("suites/", "--collect-only", "-q").stdout.str()
    project.pytest("suites/test_tuning.py").assert_outcomes(passed=1)
