"""The onnx and onnxruntime that are installed beside the harness."""

import sys
import tempfile
import threading
from functools import cached_property
from typing import TypeVar

from tvm_harness.wire.job import Job
from tvm_harness.workers.fork_server import ForkServer
from tvm_harness.workers.log import Log
from tvm_harness.workers.reference.jobs import ListVersions
from tvm_harness.workers.worker import GENEROUS, LazyWorker, Limits, Worker

R = TypeVar("R")


class OnnxEnvironment:
    def __init__(self) -> None:
        command = [sys.executable, "-P", "-m", "tvm_harness.onnx_server"]
        self._forks = ForkServer(command, "import onnxruntime")
        self._shared = LazyWorker(self._unlogged_worker)
        self._asking = threading.Lock()

    def start(self) -> None:
        self._forks.start()

    def close(self) -> None:
        self._forks.close()
        self._shared.close()

    def worker(self, log: Log, limits: Limits) -> Worker:
        return self._forks.worker(log, limits)

    def temporary_folder(self) -> "tempfile.TemporaryDirectory[str]":
        return self._forks.temporary_folder()

    def ask(self, job: Job[R]) -> R:
        """For jobs that take less time than a fork. One worker handles them all, until it fails."""
        with self._asking:
            return self._shared.call(job)

    @cached_property
    def versions(self) -> dict[str, str]:
        return self.ask(ListVersions())

    def _unlogged_worker(self) -> Worker:
        with Log() as log:
            return self.worker(log, GENEROUS)
