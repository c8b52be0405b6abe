"""The conditions under which a case is timed: its key, its threshold and the machine."""

import contextlib
from collections.abc import Iterator

from tvm_harness.core.case import Case
from tvm_harness.core.record import key_of
from tvm_harness.steps.prepare import PreparedModel
from tvm_harness.steps.session import Session
from tvm_harness.timing.turns import turn_to_time

# The overhead of calling a model varies by about this much each time that it is loaded.
_MIN_CHANGE_SECONDS = 5e-7


def baseline_key(model: PreparedModel) -> str:
    """Baselines store it, so it must not change."""
    return key_of(model.original.digest, model.bound.shapes, model.dims)


@contextlib.contextmanager
def machine_for_timing(session: Session, case: Case) -> Iterator[None]:
    """Wait for the run's other cases too, if the device is this machine."""
    is_here = session.devices.is_this_machine(case.device, session.target_of(case))
    with (
        session.machine.alone() if is_here else contextlib.nullcontext(),
        turn_to_time(session, case),
    ):
        yield


def longest_timing(session: Session, case: Case) -> float:
    """Half of a lease's time, since loading uses some of it."""
    return (case.device.session_timeout or session.config.limits.seconds) / 2


def effective_threshold(threshold: float, seconds: float) -> float:
    return max(threshold, _MIN_CHANGE_SECONDS / seconds)
