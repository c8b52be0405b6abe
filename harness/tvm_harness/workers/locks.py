"""Locks among the harness's processes on one machine. The kernel frees them if a holder dies."""

import contextlib
import fcntl
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path


def _path(name: str) -> Path:
    folder = Path(tempfile.gettempdir(), f"tvm-harness-locks-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder / name


@contextlib.contextmanager
def held(name: str, shared: bool = False) -> Iterator[None]:
    with _path(name).open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        try:
            yield
        finally:
            os.utime(file.fileno())


@contextlib.contextmanager
def some_of(name: str, wanted: int, count: int) -> Iterator[None]:
    """Take `wanted` of `count` equivalent locks.

    Waiters queue, so a large request cannot starve.
    """
    with contextlib.ExitStack() as stack:
        free = [stack.enter_context(_path(f"{name}-{n}").open("ab")) for n in range(count)]
        with held(f"{name}-queue"):
            while True:
                for file in list(free):
                    with contextlib.suppress(BlockingIOError):
                        if count - len(free) < wanted:
                            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                            free.remove(file)
                if count - len(free) == wanted:
                    break
                time.sleep(0.02)
        yield


def was_held_since(name: str, moment: float) -> bool:
    path = _path(name)
    if not path.exists():
        return False
    with path.open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return path.stat().st_mtime > moment


class MachineLock:
    """The cases of a run share this machine. Timing upgrades a share to exclusive use."""

    def __init__(self, run_id: str) -> None:
        self._names = (f"{run_id}-queue", f"{run_id}-machine")
        self._thread = threading.local()

    @contextlib.contextmanager
    def shared(self) -> Iterator[None]:
        with self._taken(shared=True) as self._thread.share:
            yield

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """This thread's share is released first.

        Otherwise two threads that want to time would deadlock.
        """
        if share := getattr(self._thread, "share", None):
            share.close()
        with self._taken(shared=False):
            yield

    def forget(self) -> None:
        for name in self._names:
            _path(name).unlink(missing_ok=True)

    def _taken(self, shared: bool) -> contextlib.ExitStack:
        taken = contextlib.ExitStack()
        # A thread that waits for exclusive use blocks the queue, so that sharers cannot starve it.
        with held(self._names[0]):
            taken.enter_context(held(self._names[1], shared))
        return taken
