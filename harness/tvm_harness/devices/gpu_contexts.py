"""Keeps workers with an open GPU context from one case to the next, since opening one is slow."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from tvm_harness.devices.lease import Guest, LeaseRequest
from tvm_harness.wire.jobs import ReleaseDevice
from tvm_harness.workers.worker import Worker, WorkerFailed

# A worker never unloads a library, so it ends after this many models or bytes of weights.
_MAX_GUESTS, _MAX_WEIGHT_BYTES = 50, 256 * 2**20
# Idle contexts hold memory that no queue counts.
_MAX_IDLE, _MAX_IDLE_SHARE = 24, 0.5


@dataclass
class _GpuContext:
    worker: Worker
    guests: list[Guest] = field(default_factory=list)

    def suits(self, guest: Guest) -> bool:
        """Memory that a kernel fails to write could hold the right values of an earlier build."""
        return all(guest.digest != earlier.digest for earlier in self.guests)

    @property
    def is_worn_out(self) -> bool:
        weight_bytes = sum(guest.weight_bytes for guest in self.guests)
        return len(self.guests) >= _MAX_GUESTS or weight_bytes > _MAX_WEIGHT_BYTES


class GpuContexts:
    def __init__(self) -> None:
        self.is_keeping = False
        self._idle: list[_GpuContext] = []
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def keeping(self) -> Iterator[None]:
        """Afterwards none is left, so that a timing has the GPU to itself."""
        was_keeping, self.is_keeping = self.is_keeping, True
        try:
            yield
        finally:
            self.is_keeping = was_keeping
            self.close_idle()

    @contextlib.contextmanager
    def worker(
        self, request: LeaseRequest, guest: Guest, fork: Callable[[], Worker]
    ) -> Iterator[tuple[Worker, bool]]:
        """A worker, and whether it is reused. One that had any error is not kept."""
        context = self._resume(request, guest) or _GpuContext(fork())
        is_kept = False
        try:
            yield context.worker, bool(context.guests)
            context.guests.append(guest)
            is_kept = self._keep(context, request.gpu_share)
        finally:
            if not is_kept:
                context.worker.close()

    def close_idle(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().worker.close()

    def _resume(self, request: LeaseRequest, guest: Guest) -> _GpuContext | None:
        with self._lock:
            context = next((each for each in self._idle if each.suits(guest)), None)
            if context is None:
                return None
            self._idle.remove(context)
        try:
            context.worker.hand_over(request.log, request.limits)
        except WorkerFailed:
            context.worker.close()
            return None
        return context

    def _keep(self, context: _GpuContext, share: float) -> bool:
        if context.is_worn_out:
            return False
        try:
            context.worker.call(ReleaseDevice())
        except WorkerFailed:
            return False
        with self._lock:
            count = len(self._idle) + 1
            has_room = self.is_keeping and count <= _MAX_IDLE and count * share <= _MAX_IDLE_SHARE
            if has_room:
                self._idle.append(context)
        return has_room
