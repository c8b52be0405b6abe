"""Each fault is planted in real servers, and must end as a device-error that names its cause."""

import contextlib
import signal
import socket
import struct
import threading
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

from tests.helpers.farm import HOST, free_port, supervised, when
from tests.helpers.models import parse
from tests.helpers.processes import is_alive, wait_until
from tests.helpers.tools import needs_arm_tools
from tvm_harness.devices import rpc
from tvm_harness.runner.handles import Tracker
from tvm_harness.steps.execute import on_device, request_for
from tvm_harness.steps.failures import step
from tvm_harness.store.expectations import Expectations
from tvm_harness.wire.jobs import Connect, Hardware
from tvm_harness.workers.log import Log, Progress
from tvm_harness.workers.worker import Worker


@pytest.fixture
def short_wait(monkeypatch):
    """For a test whose server never comes back."""
    monkeypatch.setattr(rpc, "_GRACE_AFTER_LOSS", 2)


def board(lab, text="", **address):
    lines = [f'{key} = "{value}"' for key, value in address.items()]
    table = "\n".join(["[tool.tvm-harness.devices.board]", *lines, text])
    lab.settings(table, crashing="crashing_kernel", sleeping="sleeping_kernel")
    if not any((lab.root / "models").iterdir()):
        lab.model("relu")


def assert_device_error(lab, result, cause, remedy):
    assert result.outcome == "device-error", result.describe()
    assert result.status == "error", result.describe()
    assert cause in result.failure.message
    assert remedy in f"{result.failure.message} {result.failure.hint}"
    assert Expectations(lab.results).update([result]) == []


def run(lab, levels="0", **options):
    return lab.run(levels=levels, device=["board"], **options)


def is_asleep(server):
    """Whether a session is inside the planted kernel."""
    for session in server.sessions():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
            if "nanosleep" in Path(f"/proc/{session.pid}/wchan").read_text():
                return True
    return False


def test_no_tracker_fails_every_case_before_any_build(lab):
    board(lab, tracker=f"{HOST}:{free_port()}")
    for result in lab.run_all(levels="0,1", device=["board"]):
        assert_device_error(lab, result, "no tracker answers", "tvm.exec.rpc_tracker")
        assert result.build is None


def test_no_server(lab):
    board(lab, server=f"{HOST}:{free_port()}")
    assert_device_error(lab, run(lab), "no RPC server answers", "tvm-harness serve")


def test_an_unknown_key_lists_the_known_ones(lab, farm):
    tracker = farm.tracker()
    farm.server(tracker, "boards")
    farm.server(tracker, "phone")
    board(lab, tracker=tracker.address)
    assert_device_error(lab, run(lab), "it has boards, phone", "--rpc-key=boards")


def test_all_boards_busy(lab, farm):
    tracker = farm.tracker()
    farm.server(tracker)
    board(lab, "wait = 1", tracker=tracker.address)
    session, _ = lab.open()
    with Log() as log, session.tvm.worker(log, session.config.limits) as stranger:
        stranger.call(Connect((HOST, tracker.port), True, "board", wait=30, grace=30, timeout=60))
        assert_device_error(lab, run(lab), "were busy for 1 s", "tvm-harness devices")
    assert run(lab).outcome == "pass"


@pytest.mark.usefixtures("short_wait")
def test_a_server_killed_during_a_run_is_dead_for_the_remaining_cases(lab, farm):
    tracker = farm.tracker()
    server = farm.server(tracker)
    board(lab, tracker=tracker.address)
    when(lambda: is_asleep(server), lambda: server.signal(signal.SIGKILL))
    killed, after = lab.run_all(levels="sleeping,1", device=["board"])
    assert_device_error(
        lab, killed, "lost during run, and no server came back", "tvm-harness serve"
    )
    assert after.failure == killed.failure
    assert after.build is None


@pytest.mark.usefixtures("short_wait")
@pytest.mark.slow
def test_a_server_killed_during_an_upload(lab, farm):
    model = parse("g (float[1] x) => (float[25000000] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(25_000_000, "f"), "w"))
    lab.model("large", model)
    server = farm.server()
    board(lab, server=server.address)

    def upload_to_a_dying_server(lease):
        server.signal(signal.SIGSTOP)  # so that the upload cannot finish first
        lease.load("model", library)

    library = lab.observed(compile_only=True).build.library
    killing = Progress(lambda said: "stage upload" in said and server.signal(signal.SIGKILL), 0)
    session, (case,) = lab.open(device=["board"], progress=killing)
    with session.log_for(case) as log:
        failure = step(on_device)(session, case, log, upload_to_a_dying_server).failure
    assert failure.outcome == "device-error"
    assert "lost during upload" in failure.message


@pytest.mark.slow
def test_a_lost_connection_is_retried_on_another_board_and_recorded(lab, farm):
    tracker = farm.tracker()
    servers = [farm.server(tracker), farm.server(tracker)]
    board(lab, tracker=tracker.address)
    busy = lambda: [server for server in servers if is_asleep(server)]  # noqa: E731
    when(busy, lambda: busy()[0].signal(signal.SIGKILL))
    result = run(lab, "sleeping")
    assert result.outcome == "pass"
    assert len(result.retries) == 1
    assert "lost during run" in result.retries[0]


@pytest.mark.integration
def test_a_frozen_server(lab, farm):
    tracker = farm.tracker()
    server = farm.server(tracker)
    board(lab, "wait = 1", tracker=tracker.address)
    queues = Tracker(lab.open()[0].tvm, HOST, tracker.port).queues
    wait_until(lambda: "board" in queues() and queues()["board"].free)
    server.signal(signal.SIGSTOP)
    assert_device_error(lab, run(lab), "the server is frozen", "start the server again")


@pytest.mark.integration
def test_a_server_that_freezes_during_a_run(lab, farm):
    server = farm.server()
    board(lab, "session-timeout = 2\nretries = 0", server=server.address)
    when(lambda: is_asleep(server), lambda: server.signal(signal.SIGSTOP))
    assert_device_error(
        lab, run(lab, "sleeping"), "frozen or unreachable", "start the server again"
    )


def test_a_session_that_exceeds_its_timeout(lab, farm):
    board(lab, "session-timeout = 2", server=farm.server().address)
    assert_device_error(lab, run(lab, "sleeping"), "exceeded its timeout of 2 s", "session-timeout")


@needs_arm_tools
def test_a_build_for_the_wrong_architecture(lab, farm):
    board(lab, server=farm.server().address, target="llvm -mtriple=aarch64-linux-gnu")
    cause = "the library is for aarch64, and the device is x86_64"
    assert_device_error(lab, run(lab), cause, "-mtriple=x86_64")


@pytest.mark.parametrize(
    ("setting", "cause", "remedy"),
    [
        ('preset = "android"', "no cross compiler", "set TVM_NDK_CC"),
        ('target = "llvm -mtriple=riscv64-linux-gnu"', "is missing", "g++-riscv64-linux-gnu"),
        ('preset = "raspberry-pi"\ncross-compiler = "g++"', "links for x86_64", "cross-compiler"),
    ],
)
def test_a_missing_cross_compiler(lab, farm, monkeypatch, setting, cause, remedy):
    monkeypatch.delenv("TVM_NDK_CC", raising=False)
    board(lab, setting, server=farm.server().address)
    assert_device_error(lab, run(lab), cause, remedy)


def test_a_runtime_without_the_back_end(lab, farm):
    board(lab, server=farm.server().address, target="opencl")
    assert_device_error(lab, run(lab), "has no opencl back end", "USE_OPENCL=ON")


def test_a_model_that_kills_the_server_each_time_is_a_crash(lab):
    board(lab, preset="loopback")
    crashed, after = lab.run_all(levels="crashing,0", device=["board"])
    assert crashed.outcome == "crash"
    assert crashed.failure.stage == "run"
    assert len(crashed.retries) == 2
    assert after.outcome == "pass"


@pytest.mark.usefixtures("short_wait")
def test_tvms_own_server_stops_after_a_crash_and_the_message_says_so(lab, farm):
    tracker = farm.tracker()
    farm.server(tracker)
    board(lab, "wait = 1", tracker=tracker.address)
    assert_device_error(
        lab, run(lab, "crashing"), "stops serving once a model", "tvm-harness serve"
    )


@pytest.mark.integration
def test_the_supervised_server_outlives_a_crash_and_not_its_supervisor(lab):
    with supervised() as (process, address):
        assert address.startswith(HOST)
        board(lab, server=address)
        assert [r.outcome for r in lab.run_all(levels="crashing,0", device=["board"])] == [
            "crash",
            "pass",
        ]
        time.sleep(0.2)
        family = psutil.Process(process.pid).children(recursive=True)
    assert family
    wait_until(lambda: not any(map(is_alive, family)))


@pytest.mark.parametrize("way", ["tracker", "server"])
def test_a_test_does_not_wait_for_ever_on_its_own_lease(lab, farm, way):
    tracker = farm.tracker() if way == "tracker" else None
    server = farm.server(tracker)
    board(lab, "wait = 1", **{way: (tracker or server).address})
    session, (case,) = lab.open(device=["board"])
    with Log() as log, session.devices.device(case.device).hold(request_for(session, case, log)):
        assert lab.results_of(session, [case])[0].outcome == "device-error"
    assert lab.results_of(session, [case])[0].outcome == "pass"


def test_a_timeout_goes_out_as_digits_which_tvms_cpp_server_insists_on(lab):
    with socket.create_server((HOST, 0)) as listener:
        board(
            lab, "session-timeout = 899.5\nwait = 1", server=f"{HOST}:{listener.getsockname()[1]}"
        )
        greetings = []

        def listen():
            with listener, listener.accept()[0] as client, client.makefile("rb") as stream:
                greetings.append(stream.read(struct.unpack("<ii", stream.read(8))[1]))

        threading.Thread(target=listen, daemon=True).start()
        run(lab)
    assert greetings[0].endswith(b" -timeout=900")


def test_a_session_that_expires_without_a_word_is_not_the_models_crash(lab, farm, monkeypatch):
    """TVM's C++ server ends a session silently.

    To imitate that, this one is killed from outside.
    """
    server = farm.server()
    board(lab, "session-timeout = 2", server=server.address)
    call = Worker.call

    def with_a_long_timeout(worker, job, *more):
        return call(worker, replace(job, timeout=60) if isinstance(job, Connect) else job, *more)

    monkeypatch.setattr(Worker, "call", with_a_long_timeout)
    when(lambda: is_asleep(server), lambda: (time.sleep(2), server.sessions()[0].terminate()))
    assert_device_error(lab, run(lab, "sleeping"), "exceeded its timeout of 2 s", "session-timeout")


@pytest.mark.slow
def test_a_loopback_address_that_leads_to_another_cpu_is_not_this_machine(lab, farm, monkeypatch):
    board(lab, server=farm.server().address)
    session, (case,) = lab.open(device=["board"])
    place = (case.device, session.target_of(case))
    assert session.devices.is_this_machine(*place)
    phone = Hardware("aarch64\nprocessor\t: 0\nCPU implementer\t: 0x41\n", 1, None, None)
    monkeypatch.setattr(session.devices, "hardware", lambda *_: phone)
    (result,) = lab.results_of(session, [case], "latency")
    assert result.outcome == "pass"
    assert result.measurement.onnxruntime_seconds is None
