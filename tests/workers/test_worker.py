"""A crash, a hang or a memory leak costs one case, and is named."""

import psutil
import pytest

from tests.helpers.processes import is_alive, wait_until
from tvm_harness.workers.log import Log


def test_a_segfault_costs_one_case_and_keeps_the_log(lab):
    lab.model("relu")
    lab.settings(bad="segfault")
    crashed, after = lab.run_all(levels="bad,0")
    assert crashed.outcome == "crash"
    assert after.outcome == "pass"
    assert crashed.failure.signature == "passes | Doomed | SIGSEGV"
    assert "last words" in lab.logs[crashed.id]


def test_tvms_own_segfault(lab):
    lab.shipped("conv_batch_norm")
    lab.settings()
    result = lab.run(levels="3-no-FoldConstant")
    assert result.outcome == "crash"
    assert result.failure.pass_name == "ConvertLayout"


@pytest.mark.slow
def test_a_segfault_always_has_the_same_signature(lab):
    """If TVM's signal handler overflows its stack, about one in twenty ends as an abort."""
    lab.model("relu")
    lab.settings(bad="segfault")
    signatures = {lab.run(levels="bad").failure.signature for _ in range(100)}
    assert signatures == {"passes | Doomed | SIGSEGV"}


def test_a_hang_is_stopped_with_all_that_it_started(lab):
    lab.model("relu")
    lab.settings(bad="hang")
    result = lab.run(levels="bad", case_timeout=2)
    assert result.outcome == "timeout"
    assert result.failure.stage == "passes"
    assert result.failure.pass_name == "Endless"
    assert "planted.py" in lab.logs[result.id]
    for pid in map(int, (lab.root / "hanging").read_text().split()):
        wait_until(lambda pid=pid: not psutil.pid_exists(pid) or not is_alive(psutil.Process(pid)))


def test_running_out_of_memory(lab):
    lab.model("relu")
    lab.settings(bad="hog")
    result, after = lab.run_all(levels="bad,0", memory_limit="700M")
    assert result.outcome == "crash"
    assert result.failure.pass_name == "Greedy"
    assert after.outcome == "pass"
    assert "700.0 MiB" in result.failure.message


def test_a_dead_fork_server_is_started_again(lab):
    lab.model("relu")
    session, cases = lab.open()
    with Log() as log, session.tvm.worker(log, session.config.limits) as worker:
        forking = psutil.Process(worker.pid).parent()
    forking.kill()
    wait_until(lambda: not is_alive(forking))
    assert lab.results_of(session, cases)[0].outcome == "pass"
