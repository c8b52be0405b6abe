"""A run keeps its GPU contexts, and times on every GPU and board that it has."""

import threading

import pytest

from tests.helpers.gpu import machine
from tests.helpers.tools import needs_nvcc
from tvm_harness.devices.lease import Lease
from tvm_harness.devices.pool import DevicePool
from tvm_harness.suites.latency import check
from tvm_harness.wire.jobs import ListGpus
from tvm_harness.wire.worker_errors import Position, WorkerError
from tvm_harness.workers.worker import WorkerFailed

pytestmark = pytest.mark.integration


def with_models(lab, *operators):
    for operator in operators:
        lab.model(operator.lower(), f"g (float[4] x) => (float[4] y) {{ y = {operator}(x) }}")


@pytest.fixture
def loads(monkeypatch):
    """For each library that is loaded, the process of its worker."""
    monkeypatch.setenv("NVCC_OF_THE_TEST", "keeps PTX")
    processes, real = [], Lease.load

    def load(lease, name, library):
        processes.append(lease.process_group)
        return real(lease, name, library)

    monkeypatch.setattr(Lease, "load", load)
    return processes


@needs_nvcc
def test_a_context_serves_each_model_once(lab, loads):
    with_models(lab, "Abs", "Neg", "Relu")
    results = lab.run_all(levels="0,1", **machine(lab))
    assert [result.outcome for result in results] == ["pass"] * 6
    assert loads[0] != loads[1]
    assert sorted(map(loads.count, set(loads))) == [3, 3]


@needs_nvcc
@pytest.mark.parametrize("damage", ["crash", "wrong values"])
def test_a_context_that_an_earlier_case_damaged_fails_no_case(lab, loads, monkeypatch, damage):
    real = Lease.execute

    def execute(lease, *arguments):
        if lease.is_reused and damage == "crash":
            raise WorkerFailed(WorkerError("crash", "SIGSEGV", "killed", Position("run")))
        done = real(lease, *arguments)
        if lease.is_reused:
            done.outputs[0] = done.outputs[0] + 1
        return done

    monkeypatch.setattr(Lease, "execute", execute)
    with_models(lab, "Abs", "Neg")
    assert [result.outcome for result in lab.run_all(**machine(lab))] == ["pass"] * 2
    assert loads[0] == loads[1] != loads[2]


@pytest.fixture
def meeting(monkeypatch):
    """Each timing waits for another one, which fails if they take turns."""
    barrier, real = threading.Barrier(2, timeout=60), check.compare_with_baseline

    def together(*arguments):
        barrier.wait()
        return real(*arguments)

    monkeypatch.setattr(check, "compare_with_baseline", together)


@needs_nvcc
@pytest.mark.usefixtures("loads", "meeting")
def test_two_gpus_time_at_once(lab, monkeypatch):
    seen, real = set(), Lease.sample

    def sample(lease, *arguments):
        seen.add(lease._worker.call(ListGpus())[0])
        return real(lease, *arguments)

    monkeypatch.setattr(Lease, "sample", sample)
    with_models(lab, "Abs", "Neg")
    lab.settings("latency.budget = 0.1")
    options = machine(lab, TVM_HARNESS_EMULATOR_FAULT="two-gpus", CUDA_VISIBLE_DEVICES="3,5")
    results = lab.run_all(suite="latency", jobs=4, **options)
    assert [result.measurement.verdict for result in results] == ["no-baseline"] * 2
    assert seen == {"3", "5"}


@pytest.mark.usefixtures("meeting")
def test_two_boards_time_at_once(lab, farm, monkeypatch):
    monkeypatch.setattr(DevicePool, "is_this_machine", lambda _, spec, __: spec.is_local)
    tracker = farm.tracker()
    for _ in range(2):
        farm.server(tracker)
    with_models(lab, "Abs", "Neg")
    lab.settings("latency.budget = 0.1")
    results = lab.run_all(suite="latency", rpc_tracker=tracker.address, rpc_key="board")
    assert [result.measurement.verdict for result in results] == ["no-baseline"] * 2
