"""TVM's RPC server under a supervisor, since it otherwise stops serving after one segfault.

This script needs only TVM's Python runtime, so it can be copied to a board. The server runs any
code that is sent to it, so it listens on loopback unless --host says otherwise.
"""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
import traceback

from tvm.rpc import server

from tvm_harness.wire.cores import keep_tvm_within_limits
from tvm_harness.wire.cuda_driver import has_initialised_cuda


def supervise(listener: socket.socket, key: str, tracker: tuple[str, int] | None) -> None:
    # TVM starts a process for each session. Forking saves importing TVM again, but it loses the
    # GPU if a start-up module has initialised CUDA.
    multiprocessing.set_start_method("spawn" if has_initialised_cuda() else "fork", force=True)
    port = listener.getsockname()[1]
    lifeline, held = os.pipe()
    while True:
        started = time.monotonic()
        child = os.fork()
        if child == 0:
            try:
                os.setpgid(0, 0)
                os.close(held)
                threading.Thread(target=_end_with_supervisor, args=(lifeline,), daemon=True).start()
                server._listen_loop(listener, port, key, tracker, None, None)
            except Exception:  # noqa: BLE001 (whatever ended it, it is started again)
                traceback.print_exc()
            finally:
                os._exit(1)
        os.waitpid(child, 0)
        with contextlib.suppress(OSError):
            os.killpg(child, signal.SIGKILL)
        print("the server has stopped; starting it again", file=sys.stderr, flush=True)
        time.sleep(max(0.0, 0.2 - (time.monotonic() - started)))


def _end_with_supervisor(lifeline: int) -> None:
    """Stop the server when the supervisor dies. The pipe closes however that happens."""
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    parser = argparse.ArgumentParser("serve.py", description=__doc__)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=9090)
    parser.add_argument("--tracker", metavar="HOST:PORT")
    parser.add_argument("--key", default="")
    options = parser.parse_args()
    host, _, port = (options.tracker or "").rpartition(":")
    if options.tracker and not (options.key and host and port.isdigit()):
        parser.error("write --tracker=HOST:PORT, and give a --key with it")
    if not hasattr(server, "_listen_loop"):
        parser.error("it uses TVM's private tvm.rpc.server._listen_loop, which is gone in this TVM")
    try:
        listener = socket.create_server((options.host, options.port))
    except OSError as error:
        parser.error(f"cannot listen on {options.host}:{options.port}: {error.strerror}")
    print(f"listening on {options.host}:{listener.getsockname()[1]}", flush=True)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    keep_tvm_within_limits()
    supervise(listener, options.key, (host, int(port)) if options.tracker else None)


if __name__ == "__main__":
    main()
