"""Starts a tracker or a server on loopback, as children of this worker."""

import os
import secrets
import socket
import subprocess
import time
import traceback
from collections.abc import Callable

from tvm.rpc import server

from tvm_harness.in_tvm.private_parts import require_function
from tvm_harness.in_tvm.runtime import remote
from tvm_harness.in_tvm.runtime.rpc_server import supervise
from tvm_harness.wire import jobs
from tvm_harness.wire.worker_errors import Cause, JobError

_HOST = "127.0.0.1"
_START_SECONDS = 60


def host_tracker(_: jobs.HostTracker) -> int:
    from tvm.rpc import tracker

    require_function(tracker, "_tracker_server", 2)
    with socket.create_server((_HOST, 0)) as listener:
        port = int(listener.getsockname()[1])
        _in_child(lambda: tracker._tracker_server(listener, secrets.token_hex()))
    return port


def host_server(job: jobs.HostServer) -> None:
    port, key, command = job.tracker_port, job.key, job.command
    if command is None:
        require_function(server, "_listen_loop", 6)
        with socket.create_server((_HOST, 0)) as board:
            _in_child(lambda: supervise(board, key, (_HOST, port)))
    else:
        subprocess.Popen([*command, "--port=0", f"--tracker={_HOST}:{port}", f"--key={key}"])
    deadline = time.monotonic() + _START_SECONDS
    while key not in remote.list_queues(jobs.ListQueues((_HOST, port))):
        if time.monotonic() > deadline:
            raise JobError(Cause.DEVICE, "its server did not register")
        time.sleep(0.02)


def _in_child(serve_for_ever: Callable[[], object]) -> None:
    if os.fork() == 0:
        try:
            serve_for_ever()
        except Exception:  # noqa: BLE001 (it goes to the log; nobody is there to raise it to)
            traceback.print_exc()
        finally:
            os._exit(1)
