"""Checks that a build gives the same outputs over RPC as on this machine."""

from msgspec.structs import replace

from tvm_harness.core.case import Case
from tvm_harness.core.result import DEFAULT_SUITE
from tvm_harness.devices.choosing import find_device
from tvm_harness.failures.origin import Match, is_same_failure
from tvm_harness.matrix.matrix import THIS_CPU, Matrix, Selection
from tvm_harness.steps.observation import Observation
from tvm_harness.steps.observe import observe
from tvm_harness.steps.session import Session
from tvm_harness.suites.suite import Suite
from tvm_harness.wire.backends import CPU
from tvm_harness.workers.log import Log


def _select(_: Session, matrix: Matrix, usual: Selection) -> Selection:
    return replace(usual, places=matrix.places_over_rpc())


def _check(session: Session, case: Case, log: Log) -> Observation:
    """A failure belongs to this suite only if it does not also happen on this machine."""
    there = observe(session, case, log)
    if there.failure is None or not there.outcome.is_defect:
        return there
    local = _on_this_machine(session, case)
    # This machine has no such GPU, so the accuracy suite's expectations are the only comparison.
    if local is None:
        return replace(there, judged_as=DEFAULT_SUITE)
    with session.log_for(local) as local_log:
        here = observe(session, local, local_log)
    if is_same_failure(here.failure, there.failure, Match.SAME_MODEL):
        return replace(there, judged_as=DEFAULT_SUITE)
    unit = session.backend_of(case).processor
    return there.with_line(f"on this machine's {unit}: {here.outcome}")


def _on_this_machine(session: Session, case: Case) -> Case | None:
    if session.backend_of(case) == CPU:
        return replace(case, device=THIS_CPU[0], target=THIS_CPU[1])
    if case.device.is_emulated_gpu:
        return replace(case, device=find_device("emulated-cuda", {}))
    return replace(case, device=THIS_CPU[0]) if case.device.preset == "loopback" else None


REMOTE = Suite("remote", _check, _select)
