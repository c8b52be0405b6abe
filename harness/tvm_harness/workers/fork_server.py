"""Starts a fork server and asks it for workers."""

import os
import shutil
import socket
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path

from tvm_harness.core.errors import InfrastructureError
from tvm_harness.wire.cuda_driver import FULL_PRECISION, VISIBLE_GPUS, WITHOUT_INITIALISING
from tvm_harness.wire.process_jobs import SetVariables
from tvm_harness.workers.log import Log
from tvm_harness.workers.worker import Limits, Worker

_START_SECONDS = 300
# Both libraries would start threads on import, and a process with threads is not safe to fork.
_NO_THREADS = {"OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}
# While several GPUs are timed at once: the only one that this thread's workers see.
chosen_gpu = ContextVar[str | None]("chosen_gpu", default=None)


def python_at(given: str) -> str | None:
    """`given` is an environment's Python, or its folder."""
    # Do not resolve links: a virtual environment is identified by the path of its link to Python.
    # Do not use Path either: it would turn ./python into python, which is searched on the PATH.
    path = os.path.expanduser(given)  # noqa: PTH111
    found = shutil.which(f"{path}/bin/python" if Path(path).is_dir() else path)
    return found and str(Path(found).absolute())


class ForkServer:
    """A process that has imported a heavy library once. It starts when first needed."""

    def __init__(
        self, command: Sequence[str], purpose: str, variables: Mapping[str, str] = {}
    ) -> None:
        self._variables = variables
        self._command = list(command)
        self._purpose = purpose
        self._lock = threading.RLock()
        self._process: subprocess.Popen[bytes] | None = None
        self._ready = False
        self._is_closed = False

    def start(self) -> None:
        """Start the slow import without waiting for it."""
        with self._lock:
            if self._is_closed:
                raise InfrastructureError("the run has ended")
            if self._process is not None and not (self._ready and self._process.poll() is not None):
                return
            self._stop()
            self._control, theirs = socket.socketpair()
            self._output = tempfile.TemporaryFile()  # noqa: SIM115 (lives as long as the process)
            self._scratch = Path(tempfile.mkdtemp(prefix="tvm-harness-"))
            environment = {**FULL_PRECISION, **os.environ, "PYTHONUNBUFFERED": "1", **_NO_THREADS}
            environment |= {**WITHOUT_INITIALISING, **self._variables}
            with theirs:
                self._process = subprocess.Popen(
                    [*self._command, str(theirs.fileno()), str(self._scratch)],
                    stdin=subprocess.DEVNULL,
                    stdout=self._output,
                    stderr=self._output,
                    pass_fds=[theirs.fileno()],
                    env=environment,
                    start_new_session=True,
                )

    def worker(self, log: Log, limits: Limits) -> Worker:
        with self._lock:
            self.start()
            self._await_ready()
            worker = Worker(self._control, log, limits, self._scratch)
        if gpu := chosen_gpu.get():
            worker.call(SetVariables({VISIBLE_GPUS: gpu}))
        return worker

    def temporary_folder(self) -> "tempfile.TemporaryDirectory[str]":
        """The server removes it even if this process is killed."""
        self.start()
        # After Ctrl-C, a background thread may still be writing to the folder.
        return tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True)

    def close(self) -> None:
        """Close it permanently, so that a thread that survived an interrupt cannot restart it."""
        self._is_closed = True
        self._stop()

    def _stop(self) -> None:
        with self._lock:
            if self._process is None:
                return
            self._control.close()
            try:
                self._process.wait(timeout=10 if self._ready else 0)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()
            self._output.close()
            shutil.rmtree(self._scratch, ignore_errors=True)
            self._process, self._ready = None, False

    def _await_ready(self) -> None:
        if self._ready:
            return
        self._control.settimeout(_START_SECONDS)
        try:
            self._ready = bool(self._control.recv(1))
        except TimeoutError:
            cause = f"no answer in {_START_SECONDS} s"
        else:
            self._output.seek(0)
            lines = self._output.read().decode(errors="replace").strip().splitlines()
            cause = lines[-1] if lines else "it exited without a message"
        if not self._ready:
            self._stop()
            raise InfrastructureError(f"{self._command[0]} cannot {self._purpose}: {cause}")
        self._control.settimeout(None)
