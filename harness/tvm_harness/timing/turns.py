"""Makes the commands on one machine take turns to time on it."""

import contextlib
import math
from collections.abc import Iterator

from tvm_harness.core.case import Case
from tvm_harness.devices.gpu_queue import share_of_the_gpu
from tvm_harness.steps.session import Session
from tvm_harness.workers import locks

TIMING_LOCK = "timing"


@contextlib.contextmanager
def turn_to_time(session: Session, case: Case) -> Iterator[None]:
    """No other command times on this machine meanwhile, or runs anything on its GPU.

    A remote device needs no lock, because its server gives one lease at a time.
    """
    target = session.target_of(case)
    with contextlib.ExitStack() as stack:
        if session.devices.is_this_machine(case.device, target):
            if session.progress and locks.was_held_since(TIMING_LOCK, math.inf):
                session.progress.say(f"{case.id}: waiting for another command to finish timing")
            stack.enter_context(locks.held(TIMING_LOCK))
            if target.backend.has_memory_queue:
                stack.enter_context(share_of_the_gpu(1.0))
        yield
