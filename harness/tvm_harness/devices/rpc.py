"""A device behind TVM's RPC: leases, retries, and the real cause of each failure."""

import contextlib
import math
import re
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from tvm_harness.core.device import DeviceSpec
from tvm_harness.core.result import Failure, FailureError, Outcome
from tvm_harness.core.units import slug
from tvm_harness.devices.choosing import Endpoint, endpoint_of
from tvm_harness.devices.lease import Lease, LeaseRequest
from tvm_harness.wire import jobs
from tvm_harness.wire.worker_errors import Cause, WorkerError
from tvm_harness.workers import locks
from tvm_harness.workers.compiler.environment import TvmEnvironment
from tvm_harness.workers.threads import waiting
from tvm_harness.workers.worker import Limits, Worker, WorkerFailed

T = TypeVar("T")
_LOST = re.compile(
    r"kShutdown|RPCCode::kReturn|Broken pipe|Connection reset|Channel closes|SockChannel::"
)
_RESTART = "start the server again; `tvm-harness serve` does so by itself after a crash"
# How long to wait for a server to register again: normally, and after a lost connection.
GRACE_SECONDS, _GRACE_AFTER_LOSS = 2, 10
# A server starts the clock of a session before its client does.
_EARLY_SECONDS = 0.5


class RpcDevice:
    def __init__(self, tvm: TvmEnvironment, spec: DeviceSpec) -> None:
        self.spec = spec
        self._tvm = tvm
        self._siblings = f"lease-{spec.name}-{slug(spec.tracker or '')}"
        self._dead: Failure | None = None
        self._was_busy = False
        self._holders: list[int] = []

    @property
    def shares_this_machine(self) -> bool:
        host = self.endpoint().address[0]
        return host in ("localhost", "::1") or host.startswith("127.")

    def endpoint(self) -> Endpoint:
        endpoint = endpoint_of(self.spec)
        assert endpoint is not None
        return endpoint

    def session_timeout(self, limits: Limits) -> int:
        """A whole number, because TVM's C++ server aborts on anything but digits."""
        return math.ceil(self.spec.session_timeout or limits.seconds)

    def raise_if_dead(self) -> None:
        if self._dead is not None:
            raise FailureError(self._dead, Cause.GONE)

    def close(self) -> None:
        """There is nothing to release between leases."""

    @contextlib.contextmanager
    def hold(self, request: LeaseRequest, grace: float = GRACE_SECONDS) -> Iterator[Lease]:
        self.raise_if_dead()
        self._refuse_to_wait_for_oneself()
        # A server with no tracker has no queue, so the workers on this machine queue with a lock.
        server = self.spec.server
        turn = locks.held(f"server-{slug(server)}") if server else contextlib.nullcontext()
        with turn, self._tvm.worker(request.log, request.limits) as worker:
            self.raise_if_dead()  # another thread may have found it dead while this one waited
            with waiting():
                self._connect(worker, grace)
            expires = time.monotonic() + self.session_timeout(request.limits) - _EARLY_SECONDS
            with locks.held(self._siblings, shared=True):
                self._holders.append(threading.get_ident())
                try:
                    yield Lease(worker, self.spec, request)
                except WorkerFailed as failed:
                    # TVM's C++ server closes an expired session without any message.
                    is_cut = failed.worker_error.how == "raised" and _is_loss(failed.worker_error)
                    if is_cut and time.monotonic() >= expires:
                        raise self._expired(failed.worker_error.at.stage, request) from None
                    raise
                finally:
                    self._holders.remove(threading.get_ident())
                    if worker.is_idle:
                        with contextlib.suppress(WorkerFailed):
                            worker.call(jobs.Disconnect())

    def use(self, request: LeaseRequest, work: Callable[[Lease], T]) -> T:
        losses: list[WorkerError] = []
        while True:
            try:
                with self.hold(request, _GRACE_AFTER_LOSS if losses else GRACE_SECONDS) as lease:
                    return work(lease)
            except WorkerFailed as failed:
                if not _is_loss(failed.worker_error):
                    raise self._explained(failed.worker_error, losses, request) or failed from None
                losses.append(failed.worker_error)
                if len(losses) > self.spec.retries:
                    raise self._given_up(losses, came_back=True) from None
                request.log.retries.append(f"{_describe(losses[-1])}; retried on a new lease")

    def free_board(self) -> tuple[str, int, str]:
        """The address and the key with which a separate client can connect immediately."""
        where = self.endpoint()
        key = self.spec.key or ""
        if not where.is_tracker:
            self._refuse_to_wait_for_oneself()
            return (*where.address, key)
        return self._tvm.ask(jobs.AskForBoard(where.address, key, self.spec.wait, GRACE_SECONDS))

    def _refuse_to_wait_for_oneself(self) -> None:
        if self.spec.server and threading.get_ident() in self._holders:
            hint = "run the model through `compiled_model` on that lease"
            raise self._error("connect", "this test already holds its only session", hint)

    def _connect(self, worker: Worker, grace: float) -> None:
        where = self.endpoint()
        key = self.spec.key or ""
        timeout = self.session_timeout(worker.limits)
        while True:
            # After one long wait has timed out, later cases only check briefly for a free board.
            wait = 1 if self._was_busy else self.spec.wait
            asked = time.time()
            try:
                worker.call(
                    jobs.Connect(where.address, where.is_tracker, key, wait, grace, timeout)
                )
            except WorkerFailed as failed:
                is_busy = failed.worker_error.cause is Cause.BUSY
                is_queued = is_busy and threading.get_ident() not in self._holders
                if is_queued and locks.was_held_since(self._siblings, asked):
                    continue  # our own workers hold the board, so it will become free
                self._was_busy = is_busy
                raise
            self._was_busy = False
            return

    def _explained(
        self, worker_error: WorkerError, losses: list[WorkerError], request: LeaseRequest
    ) -> FailureError | None:
        """None if the device did not cause the failure."""
        stage = worker_error.at.stage
        if losses and worker_error.cause in (Cause.GONE, Cause.BUSY):
            return self._given_up(losses, came_back=False)
        if worker_error.cause in (Cause.GONE, Cause.BUSY, Cause.DEVICE):
            return self._error(stage, worker_error.text, worker_error.hint, worker_error.cause)
        if "RPCSessionTimeoutError" in f"{worker_error.kind} {worker_error.text}":
            return self._expired(stage, request)
        return None

    def _expired(self, stage: str, request: LeaseRequest) -> FailureError:
        text = f"the session exceeded its timeout of {self.session_timeout(request.limits)} s"
        hint = "raise the device's session-timeout; if the model hangs, a local run will show it"
        return self._error(stage, text, hint, Cause.EXPIRED)

    def _given_up(self, losses: list[WorkerError], came_back: bool) -> FailureError:
        last = losses[-1]
        in_model = all(loss.at.stage in ("load", "run") and loss.how == "raised" for loss in losses)
        if in_model and len(losses) > 1:
            text = f"the model killed the RPC server on each of {len(losses)} leases"
            signature = f"{last.at.stage} | RPC server died"
            return FailureError(Failure(Outcome.CRASH, last.at.stage, text, signature))
        text = _describe(last)
        if not came_back:
            text += ", and no server came back"
            if in_model:
                text += "; TVM's own server stops serving once a model has crashed it"
        elif len(losses) > 1:
            text += f", on the last of {len(losses)} leases"
        is_dead = not came_back or last.how == "stalled"
        return self._error(last.at.stage, text, _RESTART, Cause.GONE if is_dead else Cause.LOST)

    def _error(
        self, stage: str, text: str, hint: str | None, cause: Cause = Cause.DEVICE
    ) -> FailureError:
        failure = Failure(
            Outcome.DEVICE_ERROR, stage, f"device {self.spec.name}: {text}", hint=hint
        )
        if cause is Cause.GONE:
            self._dead = failure
        return FailureError(failure, cause)


def _is_loss(worker_error: WorkerError) -> bool:
    is_unexplained = worker_error.how == "raised" and worker_error.cause in (None, Cause.HARNESS)
    is_cut = is_unexplained and _LOST.search(worker_error.text) is not None
    return worker_error.how == "stalled" or worker_error.cause is Cause.LOST or is_cut


def _describe(loss: WorkerError) -> str:
    if loss.how == "stalled":
        return f"the server is frozen or unreachable: {loss.text} during {loss.at.stage}"
    return f"the connection to the server was lost during {loss.at.stage}"
