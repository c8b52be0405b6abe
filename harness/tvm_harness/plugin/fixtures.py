"""The public fixtures."""

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any

import pytest

from tvm_harness.core.case import Case
from tvm_harness.core.errors import UsageError
from tvm_harness.devices.rpc import RpcDevice
from tvm_harness.matrix.probe import probe_case
from tvm_harness.plugin.selecting import case_of
from tvm_harness.plugin.stash import MATRIX, RUNNER, SESSION
from tvm_harness.runner.handles import CompiledModel, LeasedDevice, Tracker, or_raise
from tvm_harness.runner.runner import Runner
from tvm_harness.steps.execute import request_for
from tvm_harness.steps.failures import Stop, step
from tvm_harness.steps.observe import observe
from tvm_harness.steps.tooling import choose_tooling


@pytest.fixture(scope="session")
def runner(pytestconfig: pytest.Config) -> Runner:
    """Takes a case through a suite's steps, and records its result in the run."""
    return pytestconfig.stash[RUNNER]


@pytest.fixture
def rpc_tracker(request: pytest.FixtureRequest) -> Tracker:
    """The chosen device's tracker, or else one on loopback."""
    device = _rpc_device(request)[0]
    if not (where := device.endpoint()).is_tracker:
        raise UsageError(f"device {device.spec.name} is a server with no tracker")
    return Tracker(request.config.stash[SESSION].tvm, *where.address)


@pytest.fixture
def leased_device(request: pytest.FixtureRequest) -> Iterator[LeasedDevice]:
    """The chosen device, reserved for this test and always released afterwards."""
    session, case = request.config.stash[SESSION], _case(request)
    # Do this before taking the lease, because a build needs its own lease to identify the device.
    or_raise(choose_tooling(session, case, to_run=True))
    with session.log_for(case) as log, contextlib.ExitStack() as stack:
        holding = session.devices.device(case.device).hold(request_for(session, case, log))
        lease = or_raise(step(lambda: stack.enter_context(holding))())
        yield LeasedDevice(case.device.name, lease)


@pytest.fixture
def rpc_session(request: pytest.FixtureRequest) -> Iterator[Any]:
    """A live `tvm.rpc.RPCSession`. Only this fixture imports TVM into the pytest process."""
    session, (device, case) = request.config.stash[SESSION], _rpc_device(request)
    # A worker tries first, since TVM's client would hang this process on most faults.
    or_raise(choose_tooling(session, case, to_run=True))
    address, timeout = (
        or_raise(step(device.free_board)()),
        device.session_timeout(session.config.limits),
    )
    connection = importlib.import_module("tvm.rpc").connect(*address, timeout)
    yield connection
    with contextlib.suppress(RuntimeError):
        connection.get_function("CloseRPCConnection")()


@pytest.fixture
def compiled_model(case: Case, request: pytest.FixtureRequest) -> CompiledModel:
    """The case's build. A build failure is reported as in the accuracy suite."""
    session, is_held = request.config.stash[SESSION], "leased_device" in request.fixturenames
    lease = request.getfixturevalue("leased_device")._lease if is_held else None
    with session.log_for(case) as log:
        built = observe(session, case, log, only_build=True)
    if built.failure is not None:
        request.config.stash[RUNNER].run(case).assert_ok()
        or_raise(Stop(built.failure))  # it failed once and then passed, so it cannot be trusted
    return CompiledModel(session, case, built, lease)


def _case(request: pytest.FixtureRequest) -> Case:
    """The test's own case, or a probe case for the first device and target."""
    return case_of(request.node) or probe_case(*request.config.stash[MATRIX].places[0])


def _rpc_device(request: pytest.FixtureRequest) -> tuple[RpcDevice, Case]:
    case = _case(request)
    if case.device.is_local:
        case = probe_case(*request.config.stash[MATRIX].places_over_rpc()[0])
    device = request.config.stash[SESSION].devices.device(case.device)
    assert isinstance(device, RpcDevice)
    return device, case
