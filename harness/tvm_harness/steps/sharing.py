"""Lets the suites of one case share their work. Nothing is kept once that case has finished."""

import contextlib
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TypeVar, cast

from tvm_harness.core.record import Record
from tvm_harness.workers.log import Log

T = TypeVar("T")


class _SharedWork(Record, frozen=True):
    key: object
    result: object
    # What it added to its log.
    printed: str
    from_the_device: list[str]


_shared_work = ContextVar[list[_SharedWork] | None]("shared_work", default=None)


@contextlib.contextmanager
def sharing_work() -> Iterator[None]:
    token = _shared_work.set([])
    try:
        yield
    finally:
        _shared_work.reset(token)


def once(key: object, log: Log, work: Callable[[], T], may_share: Callable[[T], bool]) -> T:
    """Within `sharing_work`, a later call with an equal key gets the same result and output."""
    if (shared := _shared_work.get()) is None:
        return work()
    for earlier in shared:
        if earlier.key == key:
            os.write(log.fileno(), earlier.printed.encode())
            log.from_the_device += earlier.from_the_device
            return cast(T, earlier.result)
    printed, reported = log.size, len(log.from_the_device)
    result = work()
    if may_share(result):
        shared.append(_SharedWork(key, result, log.text(printed), log.from_the_device[reported:]))
    return result
