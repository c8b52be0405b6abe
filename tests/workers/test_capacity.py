"""How workers share the cores and the memory."""

import threading

from tvm_harness.workers import capacity
from tvm_harness.workers.locks import MachineLock


def test_timing_waits_for_other_workers_and_holds_up_new_ones(tmp_path):
    machine, events = MachineLock(tmp_path.name), []

    def time_alone():
        with machine.shared(), machine.alone():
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
    assert events == ["built", "timed", "later"]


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
