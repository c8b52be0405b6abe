"""TVM's own tracker and servers on loopback, for tests that plant faults in them."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import threading

import psutil

from tests.helpers.processes import wait_until

HOST = "127.0.0.1"
# One import of TVM serves every process of the farm. Each line on stdin starts one.
_LAUNCHER = """
import multiprocessing, os, socket, sys
from tvm.rpc import server, tracker
multiprocessing.set_start_method("fork")
for line in sys.stdin:
    what, *words = line.split()
    listener = socket.create_server(("127.0.0.1", 0))
    port, pid = listener.getsockname()[1], os.fork()
    if pid == 0:
        os.setpgid(0, 0)
        if what == "tracker":
            tracker._tracker_server(listener, "never")
        else:
            address = ("127.0.0.1", int(words[1])) if words[1:] else None
            try:
                server._listen_loop(listener, port, words[0].strip("-"), address, None, None)
            except RuntimeError:
                pass
            os.read(os.pipe()[0], 1)  # as TVM's server does: alive, and serving no more
        os._exit(0)
    os.setpgid(pid, pid)
    listener.close()
    print(pid, port, flush=True)
"""


def free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


class Member:
    def __init__(self, pid, port):
        self.pid, self.port, self.address = pid, port, f"{HOST}:{port}"

    def signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def sessions(self):
        return psutil.Process(self.pid).children()


class Farm:
    def __init__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._launcher = subprocess.Popen([sys.executable, "-c", _LAUNCHER], text=True, **pipes)
        self._members = []

    def tracker(self):
        return self._start("tracker")

    def server(self, tracker=None, key="board"):
        return self._start(f"server {key} {tracker.port}" if tracker else "server -")

    def clear(self):
        while self._members:
            self._members.pop().signal(signal.SIGKILL)

    def close(self):
        self._launcher.communicate()

    def _start(self, request):
        print(request, file=self._launcher.stdin, flush=True)
        self._members.append(Member(*map(int, self._launcher.stdout.readline().split())))
        return self._members[-1]


@contextlib.contextmanager
def supervised(*options):
    command = [sys.executable, "-m", "tvm_harness", "serve", "--port=0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, re.search(r"listening on (\S+)", process.stdout.readline())[1]
        finally:
            process.kill()


def when(condition, action):
    threading.Thread(target=lambda: (wait_until(condition), action()), daemon=True).start()
