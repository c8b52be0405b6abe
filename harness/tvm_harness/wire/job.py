"""The base of every request to a worker, which ties it to the type of its result."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar, get_args

if TYPE_CHECKING:
    from typing import Self

R = TypeVar("R")


class Job(Generic[R]):
    """A job is a frozen dataclass that derives from `Job[RESULT]`."""

    @classmethod
    def handled_by(cls, function: Callable[[Self], R]) -> Handler:
        """Pair the job with its function, which lets mypy check the worker's end."""
        return cls, function

    @classmethod
    def result_type(cls) -> Any:
        return get_args(cls.__orig_bases__[0])[0]  # type: ignore[attr-defined]


Handler = tuple[type[Job[Any]], Callable[[Any], Any]]


def packed(job: Job[Any]) -> bytes:
    """Jobs are pickled. Results come back as JSON, so that no object of TVM's reaches a caller."""
    buffer = io.BytesIO()
    pickler = pickle.Pickler(buffer, protocol=5)
    # The worker may run another Python version, which defines Path in another module.
    pickler.dispatch_table = {type(Path()): lambda path: (_path, (str(path),))}
    pickler.dump(job)
    return buffer.getvalue()


def _path(text: str) -> Path:
    return Path(text)
