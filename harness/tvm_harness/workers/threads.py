"""Keeps several workers busy, each from a thread that does little but wait for it."""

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
    """Each item's position and its result. Once the caller stops reading, no more are begun.

    Neighbours tend to share work, and would only wait for each other. So each thread has a stretch
    of its own, and then takes from the far end of the longest one that is left.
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
        # Daemons, so that Ctrl-C does not wait for a long build.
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
    """In order, and a batch at a time, so that a caller who stops early wastes little."""
    remaining = iter(items)
    while batch := list(islice(remaining, at_once)):
        results = dict(as_finished(work, batch, at_once))
        yield from ((item, results[position]) for position, item in enumerate(batch))


def in_order(
    next_task: Callable[[], Callable[[], B] | None], at_once: int
) -> Generator[B, None, None]:
    """The tasks' results, in the order in which they were begun.

    `next_task` gives None while no task can begin. It all ends when none is under way either.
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
