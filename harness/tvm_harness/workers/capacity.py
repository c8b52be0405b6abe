"""How much this machine can do at once."""

import contextlib
import math
import os
import threading
from collections.abc import Iterator
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")
# The peak memory of a case: TVM with a large graph, and several copies of the weights.
_BYTES_FOR_A_CASE, _COPIES_OF_WEIGHTS = 2**30, 5


def cases_at_once() -> int:
    """As many as the cores and the memory allow. It respects a container's limits."""
    cores = len(os.sched_getaffinity(0))
    if quota := _cgroup_limit("cpu.max"):
        cores = min(cores, math.ceil(quota[0] / quota[1]))
    return max(min(cores, free_memory() // _BYTES_FOR_A_CASE), 1)


def free_memory() -> int:
    return min([psutil.virtual_memory().available, *_cgroup_limit("memory.max")])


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


def _cgroup_limit(name: str) -> list[int]:
    """Empty if the file does not exist, or says `max`."""
    try:
        return [int(word) for word in (_CGROUP / name).read_text().split()]
    except (OSError, ValueError):
        return []
