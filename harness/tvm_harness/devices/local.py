"""This machine's own CPU and GPU."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from tvm_harness.core.device import DeviceSpec
from tvm_harness.devices import gpu_queue
from tvm_harness.devices.gpu_contexts import GpuContexts
from tvm_harness.devices.lease import Lease, LeaseRequest
from tvm_harness.failures.gpu_errors import machine_fault
from tvm_harness.wire.jobs import RestartIfCudaIsLost
from tvm_harness.workers.compiler.environment import TvmEnvironment
from tvm_harness.workers.worker import Worker, WorkerFailed

T = TypeVar("T")


class LocalDevice:
    shares_this_machine = True

    def __init__(
        self, tvm: TvmEnvironment, spec: DeviceSpec, contexts: GpuContexts | None = None
    ) -> None:
        self._spec = spec
        self._tvm = tvm
        self._contexts = contexts or GpuContexts()

    @contextlib.contextmanager
    def hold(self, request: LeaseRequest) -> Iterator[Lease]:
        with self._worker(request) as (worker, is_reused):
            if request.backend.is_lost_by_forking:
                worker.call(RestartIfCudaIsLost())
            yield Lease(worker, self._spec, request, is_reused)

    @contextlib.contextmanager
    def _worker(self, request: LeaseRequest) -> Iterator[tuple[Worker, bool]]:
        fork = partial(self._tvm.worker, request.log, request.limits)
        if request.guest and request.backend.has_memory_queue and self._contexts.is_keeping:
            if request.spare:
                request.spare.close()  # it would end with the worker that it was forked from
            with self._contexts.worker(request, request.guest, fork) as found:
                yield found
        else:
            with request.spare or fork() as worker:
                yield worker, False

    def use(self, request: LeaseRequest, work: Callable[[Lease], T]) -> T:
        if not request.backend.has_memory_queue or self._spec.is_emulated_gpu:
            return self._use(request, work)
        try:
            with gpu_queue.share_of_the_gpu(request.gpu_share):
                return self._use(request, work)
        except WorkerFailed as failed:
            fault = machine_fault(failed.worker_error.text)
            if fault is None or not fault.may_be_crowding:
                raise
        request.log.retries.append(f"{fault.text}; retried with no other worker on it")
        with gpu_queue.share_of_the_gpu(1.0):
            self._contexts.close_idle()
            return self._use(replace(request, spare=None, guest=None), work)

    def _use(self, request: LeaseRequest, work: Callable[[Lease], T]) -> T:
        with self.hold(request) as lease:
            return work(lease)

    def raise_if_dead(self) -> None:
        """The local device is always alive."""

    def close(self) -> None:
        """There is nothing to release between leases."""
