"""Runs work in parallel, in threads that mostly wait for workers."""

import contextlib
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextvars import ContextVar
from itertools import islice
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")


class _Cores:
    """Counts the threads that are at work."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._changed = threading.Condition()

    def take_a_free_one(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._free > 0)
            self._free -= 1

    def add(self, count: int) -> None:
        with self._changed:
            self._free += count
            self._changed.notify()


_cores_of_this_thread = ContextVar[_Cores | None]("cores", default=None)


@contextlib.contextmanager
def waiting() -> Iterator[None]:
    """Lend this thread's core to the next item, while it waits for a build or a device.

    It does not wait to get the core back, since it may then hold a lock that others need.
    """
    cores = _cores_of_this_thread.get() or _Cores(0)
    cores.add(1)
    try:
        yield
    finally:
        cores.add(-1)


def as_finished(
    work: Callable[[A], B], items: Sequence[A], at_once: int
) -> Generator[tuple[int, B], None, None]:
    """Start the items in order, and yield each one's index and result.

    No more items are started once the caller stops reading.
    """
    if min(at_once, len(items)) <= 1:
        yield from enumerate(map(work, items))
        return
    pending, cores = deque(enumerate(items)), _Cores(at_once)

    def serve() -> Iterator[tuple[int, B]]:
        _cores_of_this_thread.set(cores)
        while True:
            cores.take_a_free_one()
            try:
                if (entry := take_first(pending)) is None:
                    return
                yield entry[0], work(entry[1])
            finally:
                cores.add(1)

    # An item that waits may hold a worker's memory, so only about as many wait as work.
    threads = min(2 * at_once + 2, len(items))
    try:
        yield from merged([serve() for _ in range(threads)])
    finally:
        pending.clear()


def take_first(pending: deque[A]) -> A | None:
    """Safe while other threads take from it too."""
    with contextlib.suppress(IndexError):
        return pending.popleft()
    return None


def merged(sources: Sequence[Iterable[B]]) -> Generator[B, None, None]:
    """Read each source in a thread of its own, and yield the values as they come."""
    # An empty list marks the end of a source.
    arrived, is_closed = queue.SimpleQueue[list[B] | BaseException](), threading.Event()

    def read(source: Iterable[B]) -> None:
        try:
            for value in source:
                arrived.put([value])
                if is_closed.is_set():
                    break
            arrived.put([])
        except BaseException as error:  # noqa: BLE001 (it is raised again in the caller's thread)
            arrived.put(error)

    try:
        # Daemon threads, so that Ctrl-C does not wait for a long build.
        for source in sources:
            threading.Thread(target=read, args=(source,), daemon=True).start()
        running = len(sources)
        while running:
            if isinstance(found := arrived.get(), BaseException):
                raise found
            running -= not found
            yield from found
    finally:
        is_closed.set()


def in_batches(work: Callable[[A], B], items: Iterable[A], at_once: int) -> Iterator[tuple[A, B]]:
    """Yield results in order, one batch at a time, so that little is wasted if the caller stops
    early.
    """
    remaining = iter(items)
    while batch := list(islice(remaining, at_once)):
        results = dict(as_finished(work, batch, at_once))
        yield from ((item, results[position]) for position, item in enumerate(batch))


def in_order(
    next_task: Callable[[], Callable[[], B] | None], at_once: int
) -> Generator[B, None, None]:
    """Yield the tasks' results in the order in which the tasks were started.

    `next_task` returns None while no task can start. Iteration ends when none is running either.
    """
    finished = queue.SimpleQueue[tuple[int, B] | BaseException]()
    begun, ended, given, ready = 0, 0, 0, dict[int, B]()

    def serve(position: int, task: Callable[[], B]) -> None:
        try:
            finished.put((position, task()))
        except BaseException as error:  # noqa: BLE001 (it is raised again in the caller's thread)
            finished.put(error)

    while True:
        while begun - ended < at_once and (task := next_task()):
            threading.Thread(target=serve, args=(begun, task), daemon=True).start()
            begun += 1
        if given == begun:
            return
        if given in ready and finished.empty():
            yield ready.pop(given)
            given += 1
        elif isinstance(found := finished.get(), BaseException):
            raise found
        else:
            ready[found[0]], ended = found[1], ended + 1
