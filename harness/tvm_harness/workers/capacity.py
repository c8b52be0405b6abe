"""How much this machine can do at once."""

import contextlib
import threading
from collections.abc import Iterator

import psutil

from tvm_harness.wire.cores import cgroup_folders, cgroup_numbers, usable_cores

# The peak memory of a case: TVM with a large graph, and several copies of the weights.
_BYTES_FOR_A_CASE, _COPIES_OF_WEIGHTS = 2**30, 5


def cases_at_once() -> int:
    """As many as the cores and the memory allow. It respects a container's limits."""
    return max(min(usable_cores(), free_memory() // _BYTES_FOR_A_CASE), 1)


def free_memory() -> int:
    limits = [psutil.virtual_memory().available]
    for folder in cgroup_folders("memory"):
        limits += cgroup_numbers(folder, "memory.max", "memory.limit_in_bytes")
    return min(limits)


class MemoryBudget:
    """Stops the threads of a process from building more large models than fit in memory."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._taken = 0
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def room_for(self, weight_bytes: int) -> Iterator[None]:
        """A model that is larger than the whole budget runs alone."""
        needed = _COPIES_OF_WEIGHTS * weight_bytes
        with self._changed:
            self._changed.wait_for(lambda: not self._taken or self._taken + needed <= self._total)
            self._taken += needed
        try:
            yield
        finally:
            with self._changed:
                self._taken -= needed
                self._changed.notify_all()
