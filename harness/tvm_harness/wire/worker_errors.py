"""Describes why a job returned no result."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Literal


class Cause(Enum):
    """Why a job failed, if that is known. An error with no cause was raised by the library."""

    TVM = "tvm"
    ONNXRUNTIME = "onnxruntime"
    WRONG_SHAPE = "wrong-shape"
    WRONG_DTYPE = "wrong-dtype"
    BAD_INPUT = "bad-input"
    UNSUPPORTED = "unsupported"
    HARNESS = "harness"
    MACHINE = "machine"
    # In order: the device cannot do it, is absent, is busy, lost the connection, ended the lease.
    DEVICE = "device"
    GONE = "gone"
    BUSY = "busy"
    LOST = "lost"
    EXPIRED = "expired"


@dataclass(frozen=True)
class Broadcast:
    """A broadcast that TVM rejected."""

    operator: str
    shapes: tuple[tuple[int | None, ...], ...]
    # In TVM's notation, such as ABCD8b. Empty unless layout conversion failed.
    layouts: tuple[str, ...]


@dataclass(frozen=True)
class Position:
    """The last action that a worker announced."""

    stage: str = "start"
    pass_name: str | None = None
    operator: str | None = None
    node: str | None = None
    # The passes that have changed the module so far.
    changed_by: tuple[str, ...] = ()
    # The worker counts as stalled if it sends nothing for this many seconds.
    within: float | None = None
    # If the stage has steps of similar length: what they are, how many are done, and their number.
    steps: tuple[str, int, int] | None = None


@dataclass(frozen=True)
class WorkerError:
    how: Literal["raised", "crash", "timeout", "stalled"]
    # The exception's type, the signal's name, or the limit that was exceeded.
    kind: str
    text: str
    at: Position
    cause: Cause | None = None
    hint: str | None = None
    broadcast: Broadcast | None = None
    # For an error that TVM raised: its `FILE:LINE`, and its traceback.
    source: str | None = None
    traceback: str = ""


class JobError(Exception):
    """Raised by a job that knows the cause of its failure."""

    # If it is raised in a callback, TVM turns it into a RuntimeError with the same text.
    latest: JobError | None = None

    def __init__(
        self, cause: Cause, text: str, hint: str | None = None, broadcast: Broadcast | None = None
    ) -> None:
        super().__init__(text)
        self.cause = cause
        self.hint = hint
        self.broadcast = broadcast
        JobError.latest = self
