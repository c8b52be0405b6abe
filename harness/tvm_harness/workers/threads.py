"""Runs work in parallel, in threads that mostly wait for workers."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")


def as_finished(
    work: Callable[[A], B], items: Sequence[A], at_once: int
) -> Iterator[tuple[int, B]]:
    """Yield each item's index and result. No more items are started once the caller stops reading.

    Neighbouring items often share a build, and would wait for each other. So each thread gets its
    own range of items, and then steals from the end of the longest remaining range.
    """
    count = min(at_once, len(items))
    if count <= 1:
        yield from enumerate(map(work, items))
        return
    stretches = [
        deque(range(n * len(items) // count, (n + 1) * len(items) // count)) for n in range(count)
    ]
    lock, finished = threading.Lock(), queue.SimpleQueue[tuple[int, B] | BaseException]()

    def take(own: deque[int]) -> int | None:
        with lock:
            longest = max(stretches, key=len)
            return own.popleft() if own else longest.pop() if longest else None

    def serve(own: deque[int]) -> None:
        try:
            while (position := take(own)) is not None:
                finished.put((position, work(items[position])))
        except BaseException as error:  # noqa: BLE001 (it is raised again in the caller's thread)
            finished.put(error)

    try:
        # Daemon threads, so that Ctrl-C does not wait for a long build.
        for stretch in stretches:
            threading.Thread(target=serve, args=(stretch,), daemon=True).start()
        for _ in items:
            if isinstance(found := finished.get(), BaseException):
                raise found
            yield found
    finally:
        with lock:
            for stretch in stretches:
                stretch.clear()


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
