"""The worker's side of the protocol: one line of JSON for each announcement and each result."""

from __future__ import annotations

import json
import pickle
import socket
import sys
import traceback
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum
from pathlib import Path
from typing import Any

from tvm_harness.wire.job import Handler
from tvm_harness.wire.process_jobs import PROCESS_HANDLERS
from tvm_harness.wire.tracebacks import source_of, traceback_of
from tvm_harness.wire.worker_errors import Cause, JobError, Position, WorkerError

_connection: socket.socket | None = None
_position = Position()


def announce(position: Position) -> None:
    """Announce the next action, so that a crash or a hang in it can be located."""
    global _position
    _position = position
    _send({"at": position})


def announce_stage(stage: str, pass_name: str | None = None) -> None:
    """Announce a new stage, and keep the list of passes that changed the module."""
    announce(Position(stage, pass_name, changed_by=_position.changed_by))


def connection() -> socket.socket:
    assert _connection is not None
    return _connection


def serve_calls(caller: socket.socket, handlers: Sequence[Handler], owes_an_answer: bool) -> None:
    """A worker that has restarted owes the answer to the job that restarted it."""
    global _connection, _position
    _connection, _position = caller, Position()
    functions, requests = dict([*PROCESS_HANDLERS, *handlers]), caller.makefile("rb")
    if owes_an_answer:
        _answer({"result": None})
    while requests.peek(1):
        job, JobError.latest = pickle.load(requests), None
        try:
            result = functions[type(job)](job)
        except Exception as error:  # noqa: BLE001 (the boundary, where any error becomes data)
            # Reply while the exception still references the job's tensors. After some GPU errors,
            # freeing a tensor aborts the process.
            _answer({"worker_error": _error_of(error)})
        else:
            _answer({"result": result})


def _answer(answer: dict[str, Any]) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    _send(answer)


def _error_of(error: Exception) -> WorkerError:
    refusal = JobError.latest
    if refusal is None or str(refusal).strip() not in str(error):
        traceback.print_exc()
        cause = Cause.HARNESS if _is_our_mistake(error) else None
        return _raised(error, str(error), cause)
    if refusal.__cause__ is not None:
        traceback.print_exception(refusal.__cause__)
    found = _raised(refusal.__cause__ or refusal, str(refusal), refusal.cause)
    return replace(found, hint=refusal.hint, broadcast=refusal.broadcast)


def _raised(error: BaseException, text: str, cause: Cause | None) -> WorkerError:
    found = WorkerError("raised", type(error).__name__, text, _position, cause)
    return replace(found, source=source_of(error), traceback=traceback_of(error))


def _is_our_mistake(error: Exception) -> bool:
    """Whether the error arose in the harness's own code, as when TVM's interface has changed."""
    place = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
    return place.is_relative_to(Path(__file__).parents[1])


def _send(message: dict[str, Any]) -> None:
    if _connection is not None:
        _connection.sendall(json.dumps(message, default=_plain).encode() + b"\n")


def _plain(value: object) -> object:
    return value.value if isinstance(value, Enum) else vars(value)
