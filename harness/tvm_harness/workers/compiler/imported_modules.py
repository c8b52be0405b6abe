"""Keeps imported models in workers, and forks the worker for each level and suite from those."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

from tvm_harness.core.errors import InfrastructureError
from tvm_harness.core.record import to_json
from tvm_harness.wire.build_spec import BoundModel
from tvm_harness.wire.jobs import Import, IsSafeToFork
from tvm_harness.workers.compiler.environment import TvmEnvironment
from tvm_harness.workers.log import Log
from tvm_harness.workers.threads import waiting
from tvm_harness.workers.worker import Limits, Worker, WorkerFailed

# A smaller model is imported in less time than a fork takes.
_WORTH_HOLDING_BYTES = 2**20
# The total weights that may be kept, as a fraction of one worker's memory limit.
_SHARE_OF_MEMORY = 1 / 32


@dataclass
class _Holder:
    size: int
    worker: Worker | None = None
    # Closing a holder kills its children, so it is not closed while it is in use.
    users: int = 0
    # False once a user's importer has initialised CUDA in it.
    can_fork: bool = True
    forking: threading.Lock = field(default_factory=threading.Lock)

    @contextlib.contextmanager
    def turn_to_fork(self) -> Iterator[None]:
        if not self.forking.acquire(blocking=False):
            with waiting():  # another case may be importing the model
                self.forking.acquire()
        try:
            yield
        finally:
            self.forking.release()

    def close(self) -> None:
        if self.worker is not None:
            self.worker.close()
            self.worker = None


class ImportedModules:
    def __init__(self, tvm: TvmEnvironment, limits: Limits) -> None:
        self._tvm = tvm
        self._limits = limits
        self._holders: dict[bytes, _Holder] = {}
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def worker(self, log: Log, model: BoundModel, digest: str, size: int) -> Iterator[Worker]:
        """A worker that has already imported this model, or else a new one that will."""
        holder = self._claim(to_json([digest, model]), size)
        try:
            child = self._fork(holder, log, model) if holder else None
            with child or self._tvm.worker(log, self._limits) as worker:
                yield worker
        finally:
            if holder is not None:
                with self._lock:
                    holder.users -= 1

    def close(self) -> None:
        with self._lock:
            while self._holders:
                self._holders.popitem()[1].close()

    def _claim(self, key: bytes, size: int) -> _Holder | None:
        room = self._limits.memory * _SHARE_OF_MEMORY
        if not _WORTH_HOLDING_BYTES <= size <= room:
            return None
        with self._lock:
            while key not in self._holders:
                idle = [name for name, holder in self._holders.items() if not holder.users]
                if size + sum(holder.size for holder in self._holders.values()) <= room:
                    self._holders[key] = _Holder(size)
                elif idle:
                    self._holders.pop(idle[0]).close()
                else:
                    return None
            self._holders[key].users += 1
            return self._holders[key]

    def _fork(self, holder: _Holder, log: Log, model: BoundModel) -> Worker | None:
        with holder.turn_to_fork():
            if not holder.can_fork:
                return None
            try:
                if holder.worker is None:
                    holder.worker = self._tvm.worker(log, self._limits)
                    holder.worker.call(Import(model))
                    holder.can_fork = holder.worker.call(IsSafeToFork())
                    if not holder.can_fork:
                        holder.close()
                        return None
                    holder.worker.become_fork_server()
                return holder.worker.fork(log)
            except WorkerFailed as failed:
                holder.close()
                # The case's own worker will hit an error again and explain it. Do not retry after a
                # timeout.
                if failed.worker_error.how != "raised":
                    raise
            except InfrastructureError:
                holder.close()
        return None
