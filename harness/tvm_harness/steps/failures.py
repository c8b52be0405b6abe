"""Converts any error in a step to a failure, and decides whose fault it is."""

import dataclasses
import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from msgspec.structs import replace

from tvm_harness.core.errors import InfrastructureError, Unavailable, UsageError
from tvm_harness.core.record import Record
from tvm_harness.core.result import Failure, FailureError, Outcome
from tvm_harness.failures import messages, signatures
from tvm_harness.failures.broadcast import describe_broadcast
from tvm_harness.failures.gpu_errors import machine_fault
from tvm_harness.failures.origin import Match, is_same_failure
from tvm_harness.wire.words import shortened
from tvm_harness.wire.worker_errors import Broadcast, Cause, Position, WorkerError
from tvm_harness.workers.disk import is_about_space
from tvm_harness.workers.worker import OUT_OF_MEMORY, WorkerFailed

P = ParamSpec("P")
T = TypeVar("T")
_MAX_TRACEBACK_LENGTH = 8000

_NOT_TVM = {Cause.BAD_INPUT: Outcome.BAD_INPUT, Cause.UNSUPPORTED: Outcome.UNSUPPORTED}
_BROKEN_TYPES = {Cause.WRONG_SHAPE: Outcome.WRONG_SHAPE, Cause.WRONG_DTYPE: Outcome.WRONG_DTYPE}
_RAISED_IN = {"import": Outcome.IMPORT_ERROR} | dict.fromkeys(
    ("upload", "load", "run"), Outcome.RUN_ERROR
)


class Stop(Record, frozen=True):
    """What a step returns when the case cannot continue."""

    failure: Failure
    cause: Cause | None = None
    # For a build: the passes that had changed the module, and the broadcast that failed.
    changed_by: tuple[str, ...] = ()
    broadcast: Broadcast | None = None


def step(function: Callable[P, T]) -> Callable[P, T | Stop]:
    """The one place where an exception becomes a failure."""

    @functools.wraps(function)
    def taken(*args: P.args, **kwargs: P.kwargs) -> T | Stop:
        try:
            return function(*args, **kwargs)
        except FailureError as error:
            return Stop(error.failure, error.cause)
        except WorkerFailed as failed:
            worker_error = failed.worker_error
            return Stop(
                failure_of(worker_error),
                worker_error.cause,
                worker_error.at.changed_by,
                worker_error.broadcast,
            )
        except UsageError as error:
            return Stop(Failure(Outcome.BAD_INPUT, "reference", str(error)))
        except Unavailable as error:
            return Stop(Failure(Outcome.UNAVAILABLE, "download", str(error)))
        except InfrastructureError as error:
            return Stop(Failure(Outcome.DEVICE_ERROR, "start", str(error)))

    return taken


def failure_of(worker_error: WorkerError) -> Failure:
    """Classify the error of a local worker, or of a bundle's runner on a device."""
    stage, cause = worker_error.at.stage, worker_error.cause
    if cause is not Cause.MACHINE and is_about_space(worker_error.text):
        return Failure(Outcome.DEVICE_ERROR, stage, "the disk is full")
    if cause in (None, Cause.TVM, Cause.HARNESS) and (fault := machine_fault(worker_error.text)):
        return Failure(Outcome.DEVICE_ERROR, stage, fault.text, hint=fault.hint)
    if cause is Cause.HARNESS:
        other = "onnxruntime" if stage == "reference" else "TVM"
        text = f"tvm-harness itself failed, not {other}: {worker_error.kind}: {worker_error.text}"
        return Failure(Outcome.DEVICE_ERROR, stage, text, is_internal=True)
    if cause in _BROKEN_TYPES:
        signature = signatures.signature(stage, worker_error.at.pass_name, None, worker_error.text)
        return Failure(
            _BROKEN_TYPES[cause], stage, worker_error.text, signature, worker_error.at.pass_name
        )
    if cause is not None and cause not in (Cause.TVM, Cause.ONNXRUNTIME):
        return Failure(
            _NOT_TVM.get(cause, Outcome.DEVICE_ERROR),
            stage,
            worker_error.text,
            hint=worker_error.hint,
        )
    if stage == "reference" and worker_error.kind in (OUT_OF_MEMORY, "SIGKILL", "MemoryError"):
        return Failure(
            Outcome.DEVICE_ERROR, stage, f"in onnxruntime: {worker_error.text or worker_error.kind}"
        )
    if stage == "reference":
        return Failure(
            Outcome.NO_REFERENCE, stage, f"onnxruntime cannot run it: {worker_error.text}"
        )
    if stage in ("start", "connect"):
        return Failure(Outcome.DEVICE_ERROR, stage, messages.condense(worker_error.text)[0])
    if worker_error.kind == "SIGILL" and stage == "run":
        text = "the device's CPU lacks an instruction that the target's mcpu or mattr allows"
        return Failure(Outcome.DEVICE_ERROR, stage, text)
    return _defect_of(worker_error)


def is_repeated_by(failure: Failure, error: WorkerError) -> bool:
    """Whether a script that announces no stage stopped with the same error or crash."""
    at = Position(failure.stage, failure.pass_name, failure.operator)
    return is_same_failure(failure_of(dataclasses.replace(error, at=at)), failure, Match.SUBGRAPH)


def _defect_of(worker_error: WorkerError) -> Failure:
    at = worker_error.at
    if worker_error.how == "raised":
        outcome = _RAISED_IN.get(at.stage, Outcome.COMPILE_ERROR)
        message, named = messages.condense(worker_error.text)
        # A KeyError's whole text is the key, and a bare assert has none.
        if len(message.split()) < 3:
            message = f"{worker_error.kind}: {message}".strip(": ")
        operator = at.operator or named
        essence = message
        if broadcast := worker_error.broadcast:
            if named is None:
                operator = at.operator or broadcast.operator
                message = f"{broadcast.operator}: {message}"
            message += f"\n{describe_broadcast(broadcast)}"
    else:
        outcome = Outcome.CRASH if worker_error.how == "crash" else Outcome.TIMEOUT
        message, operator, essence = worker_error.text, at.operator, worker_error.kind
    signature = signatures.signature(at.stage, at.pass_name, operator, essence)
    failure = Failure(outcome, at.stage, message, signature, at.pass_name, operator, at.node)
    text = shortened(worker_error.traceback, _MAX_TRACEBACK_LENGTH)
    return replace(failure, source=worker_error.source, traceback=text)
