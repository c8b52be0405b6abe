"""Times many cases on all the devices that they can use, one case at a time on each."""

import contextlib
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import TypeVar

from tvm_harness.core.case import Case
from tvm_harness.core.errors import HarnessError
from tvm_harness.devices.gpu_queue import share_of_the_gpu
from tvm_harness.devices.rpc import RpcDevice
from tvm_harness.steps.failures import step
from tvm_harness.steps.session import Session
from tvm_harness.timing.conditions import machine_for_timing
from tvm_harness.timing.turns import TIMING_LOCK
from tvm_harness.wire.jobs import ListGpus, ListQueues
from tvm_harness.workers import locks
from tvm_harness.workers.fork_server import chosen_gpu
from tvm_harness.workers.threads import merged, take_first

T = TypeVar("T")
# A case, and the function that times it.
TimingTask = tuple[Case, Callable[[], T]]


def time_all(session: Session, tasks: Sequence[TimingTask[T]]) -> Generator[T, None, None]:
    """Yield the results as they come. Boards go first, then this machine's GPUs, then its CPU.

    Those groups do not overlap, since driving any device takes some of this machine's CPU.
    """
    by_device = defaultdict[str, deque[TimingTask[T]]](deque)
    on_a_gpu, in_turn = deque[TimingTask[T]](), list[TimingTask[T]]()
    for task in tasks:
        case, target = task[0], session.target_of(task[0])
        # A device that cannot be asked is reported by its timing.
        if step(session.devices.is_this_machine)(case.device, target) is not True:
            by_device[case.device.name].append(task)
        elif case.device.is_local and target.backend.has_memory_queue:
            on_a_gpu.append(task)
        else:
            in_turn.append(task)

    lanes = [
        _on_a_board(session, pending)
        for pending in by_device.values()
        for _ in range(_count_boards(session, pending))
    ]
    yield from merged(lanes)
    if len(on_a_gpu) > 1 and len(gpus := _usable_gpus(session)) > 1:
        # A thread of its own holds the locks, so that the caller holds none between results.
        yield from merged([_on_all_gpus(session, on_a_gpu, gpus)])
    for case, work in (*on_a_gpu, *in_turn):
        with machine_for_timing(session, case):
            result = work()
        yield result


def _count_boards(session: Session, pending: deque[TimingTask[T]]) -> int:
    device = session.devices.device(pending[0][0].device)
    assert isinstance(device, RpcDevice)
    if len(pending) > 1 and (where := device.endpoint()).is_tracker:
        with contextlib.suppress(HarnessError, KeyError):  # the timings report a lost tracker
            queue = session.tvm.ask(ListQueues(where.address))[device.spec.key or ""]
            return max(queue.boards, 1)
    return 1


def _on_a_board(session: Session, pending: deque[TimingTask[T]]) -> Iterator[T]:
    while task := take_first(pending):
        with session.machine.shared():
            result = task[1]()
        yield result


def _usable_gpus(session: Session) -> list[str]:
    """Each needs a core to drive it, and the other half of the cores is left to the peer."""
    with contextlib.suppress(HarnessError):
        return session.tvm.ask(ListGpus())[: session.config.at_once // 2]
    return []


def _on_all_gpus(session: Session, pending: deque[TimingTask[T]], gpus: list[str]) -> Iterator[T]:
    with session.machine.alone(), locks.held(TIMING_LOCK):
        yield from merged([_on_a_gpu(pending, gpu) for gpu in gpus])


def _on_a_gpu(pending: deque[TimingTask[T]], gpu: str) -> Iterator[T]:
    chosen_gpu.set(gpu)
    while True:
        with share_of_the_gpu(1.0):
            if (task := take_first(pending)) is None:
                return
            result = task[1]()
        yield result
