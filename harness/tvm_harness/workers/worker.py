"""Calls jobs in a forked worker, and enforces its time and memory limits."""

import contextlib
import dataclasses
import os
import select
import shutil
import signal
import socket
import tempfile
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Self, TypeVar, cast

import msgspec
import psutil
from msgspec.structs import replace

from tvm_harness.core.errors import InfrastructureError
from tvm_harness.core.record import Record
from tvm_harness.core.units import format_bytes
from tvm_harness.wire.forking import NUMBER
from tvm_harness.wire.job import Job, packed
from tvm_harness.wire.jobs import ServeForks
from tvm_harness.wire.process_jobs import RedirectOutput
from tvm_harness.wire.worker_errors import Cause, Position, WorkerError
from tvm_harness.workers.disk import lack_of_space
from tvm_harness.workers.log import Log

R = TypeVar("R")

OUT_OF_MEMORY = "out of memory"
_TICK_SECONDS = 0.05
_TICKS_PER_CENSUS = 10


class Limits(Record, frozen=True):
    seconds: float
    memory: int
    # The option that raises the time limit, for messages.
    time_setting: str = "--case-timeout"

    def at_least(self, seconds: float) -> "Limits":
        return replace(self, seconds=max(self.seconds, seconds))


# For jobs about the installation. A user's tight limit is meant only for the cases.
GENEROUS = Limits(seconds=120, memory=2**40)


class WorkerFailed(Exception):
    """A job raised, or its worker died or was stopped."""

    def __init__(self, worker_error: WorkerError) -> None:
        super().__init__("; ".join(filter(None, (worker_error.text, worker_error.hint))))
        self.worker_error = worker_error


class _Message(Record, frozen=True):
    at: Position | None = None
    worker_error: WorkerError | None = None
    result: object = None


class Worker:
    """One forked process. It keeps its state between calls, and ends when closed."""

    def __init__(self, control: socket.socket, log: Log, limits: Limits, root: Path) -> None:
        self.limits = limits
        self.at = Position()
        # False during a call, and after the worker has died.
        self.is_idle = True
        self._log = log
        self._root = root
        self._pending = b""
        self._connection, their_connection = socket.socketpair()
        self._status, their_status = socket.socketpair()
        with their_connection, their_status, contextlib.suppress(OSError):
            descriptors = [their_connection.fileno(), log.fileno(), their_status.fileno()]
            socket.send_fds(control, [b"f"], descriptors)
        pid = self._read_number()
        if pid is None:
            self.close()
            raise InfrastructureError(
                "the process that forks workers has died; the machine may be out of memory"
            )
        self.pid = pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def scratch(self) -> Path:
        """A folder for files that pass to and from this worker."""
        return Path(tempfile.mkdtemp(dir=self._root))

    def call(self, job: Job[R], spent: float = 0) -> R:
        """`spent` is how much of the time limit earlier jobs of the same step have used."""
        printed_before = self._log.size
        try:
            return self._call(job, spent)
        except WorkerFailed as failed:
            worker_error = failed.worker_error
            # For a remote device, the local disk is irrelevant. Only the error's text can show a
            # full disk.
            is_unexplained = (
                worker_error.cause in (None, Cause.HARNESS) and worker_error.at.within is None
            )
            printed = f"{worker_error.text} {self._log.text(printed_before)}"
            if is_unexplained and (lack := lack_of_space(self._root, printed)):
                advice = "free some space, lift `ulimit -f`, or set TMPDIR or TVM_HARNESS_CACHE"
                worker_error = dataclasses.replace(
                    worker_error, text=lack, cause=Cause.MACHINE, hint=advice
                )
                raise WorkerFailed(worker_error) from None
            raise

    def _call(self, job: Job[R], spent: float) -> R:
        self.is_idle = False
        with contextlib.suppress(OSError):  # a dead worker is detected below, with its signal
            self._connection.sendall(packed(job))
        heard = checked = time.monotonic()
        started, ticks = heard - spent, 0
        while True:
            line = self._read_line()
            now = time.monotonic()
            if line is not None:
                heard, message = now, msgspec.json.decode(line, type=_Message)
                if message.at is None:
                    return self._result_of(job, message)
                self.at = message.at
            if now - checked >= _TICK_SECONDS:
                checked, ticks = now, ticks + 1
                self._check_memory(with_children=ticks % _TICKS_PER_CENSUS == 0)
                self._check_time(now - started, now - heard)
                self._log.still_at(self.at)

    def hand_over(self, log: Log, limits: Limits) -> None:
        """From now on it works for another case."""
        self._log, self.limits, self.at = log, limits, Position()
        self.call(RedirectOutput(Path(f"/proc/{os.getpid()}/fd/{log.fileno()}")))

    def become_fork_server(self) -> None:
        self._connection.sendall(packed(ServeForks()))
        self._connection.recv(1)

    def fork(self, log: Log) -> "Worker":
        return Worker(self._connection, log, self.limits, self._root)

    def close(self) -> None:
        """Kill the worker and its children. The server does that when this socket closes."""
        self._status.close()
        self._connection.close()
        if "scratch" in self.__dict__:
            shutil.rmtree(self.scratch, ignore_errors=True)

    def _result_of(self, job: Job[R], answer: _Message) -> R:
        self.at, self.is_idle = dataclasses.replace(self.at, within=None), True
        if answer.worker_error is not None:
            raise WorkerFailed(answer.worker_error)
        return cast(R, msgspec.convert(answer.result, job.result_type()))

    def _read_line(self) -> bytes | None:
        if b"\n" not in self._pending:
            ready = select.select([self._connection, self._status], [], [], _TICK_SECONDS)[0]
            if not ready:
                return None
            data = b""
            if self._connection in ready:
                with contextlib.suppress(ConnectionError):
                    data = self._connection.recv(1 << 20)
            if not data:
                raise self._death()
            self._pending += data
            if b"\n" not in data:
                return None
        line, self._pending = self._pending.split(b"\n", 1)
        return line

    def _read_number(self) -> int | None:
        with contextlib.suppress(OSError):
            data = self._status.recv(NUMBER.size, socket.MSG_WAITALL)
            if len(data) == NUMBER.size:
                return int(NUMBER.unpack(data)[0])
        return None

    def _death(self) -> WorkerFailed:
        code = self._read_number()
        if code is not None and code >= 0:
            return WorkerFailed(
                WorkerError("crash", "exit", f"the worker exited with code {code}", self.at)
            )
        name = signal.Signals(-code).name if code else "SIGKILL"
        return WorkerFailed(killed_by(name, self.at))

    def _check_memory(self, with_children: bool) -> None:
        # Resident memory, because CUDA reserves far more address space than it uses.
        used = 0
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self.pid)
            for member in [process, *(process.children(recursive=True) if with_children else [])]:
                used += member.memory_info().rss
        if used > self.limits.memory:
            limit = format_bytes(self.limits.memory)
            text = f"out of memory: the worker exceeded the limit of {limit} (--memory-limit)"
            raise self._stop(WorkerError("crash", OUT_OF_MEMORY, text, self.at))

    def _check_time(self, elapsed: float, silent: float) -> None:
        if self.at.within is not None:
            if silent > self.at.within:
                text = f"no answer in {self.at.within:g} s"
                raise self._stop(WorkerError("stalled", "stalled", text, self.at))
        elif elapsed > self.limits.seconds:
            with contextlib.suppress(OSError):
                os.kill(self.pid, signal.SIGUSR1)  # writes the Python stack to the log
                time.sleep(0.1)
            raise self._stop(timed_out(self.limits, self.at))

    def _stop(self, worker_error: WorkerError) -> WorkerFailed:
        with contextlib.suppress(OSError):
            self._status.shutdown(socket.SHUT_WR)
        self._read_number()
        return WorkerFailed(worker_error)


class LazyWorker:
    """A worker that is forked at the first call, and again after a call that failed."""

    def __init__(self, fork: Callable[[], Worker]) -> None:
        self._fork = fork
        self._worker: Worker | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, job: Job[R], spent: float = 0) -> R:
        self._worker = self._worker or self._fork()
        try:
            return self._worker.call(job, spent)
        except WorkerFailed:
            self.close()
            raise

    def call_within(self, job: Job[R], seconds: float) -> R:
        worker = self._worker = self._worker or self._fork()
        usual = worker.limits
        worker.limits = replace(usual, seconds=min(usual.seconds, seconds))
        try:
            return self.call(job)
        finally:
            worker.limits = usual

    def detach(self) -> Worker | None:
        """The worker, if there is one, which the caller must now close."""
        worker, self._worker = self._worker, None
        return worker

    def close(self) -> None:
        if worker := self.detach():
            worker.close()


def killed_by(signal_name: str, at: Position) -> WorkerError:
    reason = ", which the kernel sends when memory runs out" if signal_name == "SIGKILL" else ""
    return WorkerError("crash", signal_name, f"the worker was killed by {signal_name}{reason}", at)


def timed_out(limits: Limits, at: Position) -> WorkerError:
    text = f"still running after {limits.seconds:g} s ({limits.time_setting})"
    return WorkerError("timeout", "timeout", text, at)
