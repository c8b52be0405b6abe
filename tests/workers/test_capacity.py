"""How workers share the cores and the memory."""

import os
import sys
import threading

import psutil
import pytest

from tvm_harness.steps.execute import on_device
from tvm_harness.timing.conditions import machine_for_timing
from tvm_harness.wire import cores
from tvm_harness.workers import capacity
from tvm_harness.workers.locks import MachineLock


def test_a_timing_waits_for_every_build_and_holds_up_none(tmp_path):
    machine, events = MachineLock(tmp_path.name), []

    def time_alone():
        with machine.alone():
            events.append("timed")

    def build_later():
        with machine.shared():
            events.append("later")

    threads = [threading.Thread(target=time_alone), threading.Thread(target=build_later)]
    with machine.shared():
        for thread in threads:
            thread.start()
            thread.join(0.5)
        events.append("built")
    for thread in threads:
        thread.join()
    machine.forget()
    assert events == ["later", "built", "timed"]


@pytest.fixture
def container(tmp_path, monkeypatch):
    """A machine of 64 cores. The process is in the control group `job`, of either version."""
    (tmp_path / "cgroup").write_text("1:cpu,cpuacct:/job\n0::/job\n")
    (tmp_path / "cpu,cpuacct").mkdir()
    monkeypatch.setattr(cores, "_CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "_OWN_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(cores.platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(os, "environ", {})
    return tmp_path


def test_the_default_follows_a_containers_limits(container):
    (container / "cpu.max").write_text("150000 100000\n")
    (container / "memory.max").write_text("max\n")
    assert capacity.cases_at_once() == 2
    (container / "memory.max").write_text(f"{2**29}\n")
    assert capacity.cases_at_once() == 1


@pytest.mark.parametrize(
    ("quota", "stated", "threads"),
    [("400000", {}, "4"), ("-1", {}, "32"), ("400000", {"TVM_NUM_THREADS": "7"}, "7")],
)
def test_tvms_threads_follow_a_quota_unless_they_are_stated(container, quota, stated, threads):
    (container / "cpu,cpuacct/cpu.cfs_quota_us").write_text(quota)
    (container / "cpu,cpuacct/cpu.cfs_period_us").write_text("100000")
    os.environ.update(stated)
    cores.keep_tvm_within_limits()
    assert os.environ.get("TVM_NUM_THREADS") == threads


@pytest.mark.integration
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs a second core")
def test_tvms_threads_stay_on_the_cores_of_the_process(lab):
    core = max(os.sched_getaffinity(0))
    python = lab.write("python", f'#!/bin/sh\nexec taskset -c {core} {sys.executable} "$@"\n')
    python.chmod(0o755)
    lab.model("m")
    session, (case,) = lab.open(tvm_python=str(python), threads=["2"])

    def cores_in_use(lease):
        threads = psutil.Process(lease.process_group).threads()
        return set().union(*(os.sched_getaffinity(thread.id) for thread in threads))

    with session.log_for(case) as log:
        assert on_device(session, case, log, cores_in_use) == {core}


def test_two_commands_do_not_time_at_once(lab):
    lab.model("m")
    (first, (case,)), (second, _) = lab.open(), lab.open()
    events = []

    def time_later():
        with machine_for_timing(second, case):
            events.append("second")

    thread = threading.Thread(target=time_later)
    with machine_for_timing(first, case):
        thread.start()
        thread.join(0.5)
        events.append("first")
    thread.join()
    assert events == ["first", "second"]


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
