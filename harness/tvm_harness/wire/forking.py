"""Forks a worker for each request, and kills them all when the requester is gone.

A request is one byte with three file descriptors: the worker's connection, its log, and a socket on
which the server writes the worker's pid and later its exit code. Closing that socket kills the
worker. The kernel closes it if the requester is killed, so no worker outlives a run.
"""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import gc
import os
import select
import shutil
import signal
import socket
import struct
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from tvm_harness.wire.job import Handler
from tvm_harness.wire.serving import connection as connection_of_worker
from tvm_harness.wire.serving import serve_calls

NUMBER = struct.Struct("<i")
_RESTARTED = "--restarted-worker"
_PR_SET_PDEATHSIG = 1
_SIGNAL_STACK_BYTES = 4 * 2**20


def serve(control: socket.socket, handlers: Sequence[Handler]) -> None:
    # Otherwise each child's first garbage collection touches, and so copies, every page of objects.
    gc.freeze()
    libc = ctypes.CDLL(None)
    wakeup, alarm = socket.socketpair()
    alarm.setblocking(False)
    signal.set_wakeup_fd(alarm.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    children: dict[int, socket.socket] = {}
    dying: set[int] = set()
    try:
        control.sendall(b"!")
        while True:
            watched = [status for pid, status in children.items() if pid not in dying]
            ready = select.select([control, wakeup, *watched], [], [])[0]
            if wakeup in ready:
                wakeup.recv(4096)
            for pid, status in list(children.items()):
                if _has_ended(pid):
                    _bury(pid, children.pop(pid))
                    dying.discard(pid)
                elif status in ready:
                    # Do not wait for it here, since that would delay the next fork.
                    _kill(pid)
                    dying.add(pid)
            if control not in ready:
                continue
            request, descriptors, _, _ = socket.recv_fds(control, 1, 3)
            if not request:
                return
            connection, log, status = descriptors[0], descriptors[1], _socket(descriptors[2])
            pid = os.fork()
            if pid == 0:
                signal.set_wakeup_fd(-1)
                for inherited in (control, wakeup, alarm, status, *children.values()):
                    inherited.close()
                _become_worker(libc, connection, log, handlers)
            os.close(connection)
            os.close(log)
            children[pid] = status
            with contextlib.suppress(OSError):
                status.sendall(NUMBER.pack(pid))
    except ConnectionError:
        return
    finally:
        for pid, status in children.items():
            _bury(pid, status)


def main(handlers: Sequence[Handler]) -> None:
    """Serve the socket named on the command line, then remove the scratch folder given with it."""
    if sys.argv[1] == _RESTARTED:
        _serve_as_worker(_socket(int(sys.argv[2])), handlers, is_restarted=True)
    control, scratch = _socket(int(sys.argv[1])), sys.argv[2]
    tempfile.tempdir = os.environ["TMPDIR"] = scratch
    try:
        serve(control, handlers)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


def restart_worker() -> NoReturn:
    """Replace this worker with a new Python, which inherits no state and answers this job."""
    descriptor = connection_of_worker().fileno()
    os.set_inheritable(descriptor, True)
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:-2], _RESTARTED, str(descriptor)])


def _socket(descriptor: int) -> socket.socket:
    os.set_inheritable(descriptor, False)
    return socket.socket(fileno=descriptor)


def _has_ended(pid: int) -> bool:
    # The child stays a zombie, so that its group's number is not reused before it is signalled.
    return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def _kill(pid: int) -> None:
    # A worker that has become a server has children in groups of their own.
    with contextlib.suppress(OSError):
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            with contextlib.suppress(OSError):
                os.killpg(int(child), signal.SIGKILL)
    for kill in (os.kill, os.killpg):
        with contextlib.suppress(OSError):
            kill(pid, signal.SIGKILL)


def _bury(pid: int, status: socket.socket) -> None:
    _kill(pid)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with contextlib.suppress(OSError), status:
        status.sendall(NUMBER.pack(code))


def _become_worker(
    libc: ctypes.CDLL, connection: int, log: int, handlers: Sequence[Handler]
) -> None:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.setpgid(0, 0)
        if hasattr(libc, "prctl"):
            libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.close(log)
        _serve_as_worker(_socket(connection), handlers)
    finally:
        os._exit(1)


def _serve_as_worker(
    caller: socket.socket, handlers: Sequence[Handler], is_restarted: bool = False
) -> NoReturn:
    try:
        faulthandler.enable()
        _enlarge_signal_stack(ctypes.CDLL(None))
        faulthandler.register(signal.SIGUSR1)
        serve_calls(caller, handlers, owes_an_answer=is_restarted)
    finally:
        os._exit(1)


def _enlarge_signal_stack(libc: ctypes.CDLL) -> None:
    """After faulthandler, TVM's handler prints the C++ backtrace on the same small stack.

    It would overflow that stack into the heap, so that a segfault sometimes ended as an abort.
    """
    libc.malloc.restype = ctypes.c_void_p
    address = libc.malloc(ctypes.c_size_t(_SIGNAL_STACK_BYTES))
    # Linux's stack_t: the address, the flags and the size.
    libc.sigaltstack(struct.pack("PiN", address, 0, _SIGNAL_STACK_BYTES), None)
