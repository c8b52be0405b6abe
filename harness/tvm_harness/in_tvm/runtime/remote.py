"""Acquires a lease over TVM's RPC, with timeouts. TVM's own client waits forever on most faults."""

import contextlib
import hashlib
import re
import socket
import struct
import time
from collections import Counter
from pathlib import Path
from typing import Any

import tvm
from tvm import rpc
from tvm.rpc import base

from tvm_harness.wire import jobs
from tvm_harness.wire.jobs import Address, Queue
from tvm_harness.wire.serving import announce
from tvm_harness.wire.words import closest
from tvm_harness.wire.worker_errors import Cause, JobError, Position

_ANSWER_SECONDS = 10
_PAST_TIMEOUT_SECONDS = 5
_SLOWEST_UPLOAD = 200_000  # bytes a second
_ELF_MACHINES = {3: "x86", 40: "arm", 62: "x86_64", 183: "aarch64", 243: "riscv"}

session: Any = None
_expires = 0.0
_uploaded: set[str] = set()


def begin(stage: str, seconds: float | None = _ANSWER_SECONDS) -> None:
    """Announce a stage. A server counts as frozen if it exceeds this time, or its own timeout."""
    if session is None:
        announce(Position(stage))
        return
    left = max(_expires - time.monotonic(), 0) + _PAST_TIMEOUT_SECONDS
    announce(Position(stage, within=round(min(seconds or left, left), 1)))


def begin_upload(size: int) -> None:
    begin("upload", _ANSWER_SECONDS + size / _SLOWEST_UPLOAD)


def list_queues(job: jobs.ListQueues) -> dict[str, Queue]:
    with _open_tracker(job.tracker) as connection:
        return _queues(connection, job.tracker)


def ask_for_board(job: jobs.AskForBoard) -> tuple[str, int, str]:
    tracker, key = job.tracker, job.key
    announce(Position("connect", within=job.wait + job.grace + 3 * _ANSWER_SECONDS))
    with _open_tracker(tracker) as connection:
        deadline = time.monotonic() + job.grace
        while key not in (known := _queues(connection, tracker)):
            if time.monotonic() > deadline:
                raise _unknown_key(tracker, key, sorted(known))
            time.sleep(0.1)
        connection.settimeout(job.wait)
        base.sendjson(connection, [base.TrackerCode.REQUEST, key, "", 1])
        try:
            host, port, password = base.recvjson(connection)[1]
        except TimeoutError:
            text = f"all {known[key].boards} boards with key {key!r} were busy for {job.wait:g} s"
            advice = "raise the device's `wait`, or see the queue with `tvm-harness devices`"
            raise JobError(Cause.BUSY, text, advice) from None
        except OSError as error:
            raise JobError(Cause.LOST, str(error)) from None
    return host, port, password


def connect(job: jobs.Connect) -> None:
    global session, _expires
    host, port = job.address
    password = job.key
    patience = max(job.wait, _ANSWER_SECONDS)
    if job.is_tracker:
        request = jobs.AskForBoard(job.address, job.key, job.wait, job.grace)
        host, port, password = ask_for_board(request)
        patience = _ANSWER_SECONDS
    deadline = time.monotonic() + job.grace
    while session is None:
        announce(Position("connect", within=patience))
        try:
            session = rpc.connect(host, port, password, job.timeout)
        except (RuntimeError, ValueError) as error:
            _refuse_or_wait(error, f"{host}:{port}", job.key, job.is_tracker, deadline)
    _expires = time.monotonic() + job.timeout


def disconnect(_: jobs.Disconnect) -> None:
    begin("disconnect", 2)
    session.get_function("CloseRPCConnection")()


def upload(library: Path) -> tuple[str, bytes]:
    """Return its name on the device, and its header."""
    content = bytearray(library.read_bytes())
    # The name must be unique: a second library with the same name would load as the first.
    name = f"{hashlib.sha256(content).hexdigest()[:24]}.so"
    # Writing over a library that is loaded kills the server.
    if name not in _uploaded:
        begin_upload(len(content))
        session.upload(content, name)
        _uploaded.add(name)
    return name, bytes(content[:20])


def load_uploaded(name: str, header: bytes) -> tvm.runtime.Module:
    begin("load", None)
    try:
        return session.load_module(name)
    except RuntimeError as error:
        if "load dynamic shared library" in str(error):
            raise _cannot_load(header, str(error)) from None
        raise


def _cannot_load(header: bytes, complaint: str) -> JobError:
    """For a library of another architecture, the loader only says "No such file or directory"."""
    ours = theirs = _machine(header)
    with contextlib.suppress(RuntimeError):
        theirs = _machine(bytes(session.download("/proc/self/exe")[:20]))
    if ours != theirs:
        advice = f"give the device a target or host such as 'llvm -mtriple={theirs}-linux-gnu'"
        text = f"wrong architecture: the library is for {ours}, and the device is {theirs}"
        return JobError(Cause.DEVICE, text, advice)
    if missing := re.search(r'(?:cannot locate symbol "|undefined symbol: )(TVMFFI\w+)', complaint):
        # Android's loader searches the executable and what was preloaded, but not its libraries.
        text = f"its loader does not find {missing[1]}, which is in the server's libtvm_ffi.so"
        advice = "start the server with LD_PRELOAD=./libtvm_ffi.so, from the same release of TVM"
        return JobError(Cause.DEVICE, text, advice)
    cause = complaint.strip().splitlines()[-1].partition(".so ")[2] or complaint.strip()[-200:]
    advice = "link with a cross compiler that matches the device's system (cross-compiler)"
    return JobError(Cause.DEVICE, f"it cannot load a library for {ours}: {cause}", advice)


def _machine(header: bytes) -> str:
    code = int.from_bytes(header[18:20], "little")
    return _ELF_MACHINES.get(code, f"ELF machine {code}")


def _refuse_or_wait(
    error: Exception, place: str, key: str, is_tracked: bool, deadline: float
) -> None:
    if "matches key" in str(error) and not is_tracked:
        advice = "give its key with --rpc-key; a server that has a tracker is reached through that"
        raise JobError(
            Cause.GONE, f"the server at {place} rejects the key {key!r}", advice
        ) from None
    if is_tracked and "Connect to" not in str(error):
        raise JobError(Cause.LOST, str(error)) from None
    if time.monotonic() > deadline:
        advice = "start one there with `tvm-harness serve`, on an address that this machine reaches"
        cause = Cause.LOST if is_tracked else Cause.GONE
        raise JobError(cause, f"no RPC server answers at {place}", advice)
    time.sleep(0.1)


def _open_tracker(tracker: Address) -> socket.socket:
    try:
        connection = socket.create_connection(tracker, _ANSWER_SECONDS)
        connection.sendall(struct.pack("<i", base.RPC_TRACKER_MAGIC))
        if struct.unpack("<i", base.recvall(connection, 4))[0] != base.RPC_TRACKER_MAGIC:
            raise OSError("something else is listening there")
    except OSError as error:
        raise _no_tracker(tracker, error) from None
    return connection


def _no_tracker(tracker: Address, error: OSError) -> JobError:
    text = f"no tracker answers at {tracker[0]}:{tracker[1]} ({error.strerror or error})"
    start = f"python -m tvm.exec.rpc_tracker --host=ADDRESS --port={tracker[1]}"
    return JobError(Cause.GONE, text, f"check the address, or start one with: {start}")


def _queues(connection: socket.socket, tracker: Address) -> dict[str, Queue]:
    try:
        base.sendjson(connection, [base.TrackerCode.SUMMARY])
        summary = base.recvjson(connection)[1]
    except OSError as error:
        raise _no_tracker(tracker, error) from None
    # Count by server, because the queues also keep keys that were mistyped.
    boards = Counter(server["key"].removeprefix("server:") for server in summary["server_info"])
    queues = {key: summary["queue_info"].get(key, {}) for key in boards}
    return {k: Queue(boards[k], q.get("free", 0), q.get("pending", 0)) for k, q in queues.items()}


def _unknown_key(tracker: Address, key: str, known: list[str]) -> JobError:
    lacks = f"has no board with key {key!r}" if key else "needs a key"
    text = f"the tracker at {tracker[0]}:{tracker[1]} {lacks}; it has {', '.join(known) or 'none'}"
    advice = f"start the board's server with --tracker and --key={key or 'KEY'}"
    if close := closest(key, known) if key else next(iter(known), None):
        advice = f"did you mean --rpc-key={close}?"
    return JobError(Cause.GONE, text, advice)
