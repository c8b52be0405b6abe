"""Locks among the harness's processes on one machine. The kernel frees them if a holder dies."""

import contextlib
import fcntl
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from tvm_harness.workers.threads import waiting


def shared_file(name: str) -> Path:
    """A path that all this user's processes agree on."""
    folder = Path(tempfile.gettempdir(), f"tvm-harness-locks-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder / name


def lock_file(file: IO[bytes], mode: int = fcntl.LOCK_EX) -> None:
    """If it has to wait, another case gets this thread's core meanwhile."""
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        with waiting():
            fcntl.flock(file, mode)


@contextlib.contextmanager
def held(name: str, shared: bool = False) -> Iterator[None]:
    with shared_file(name).open("ab") as file:
        lock_file(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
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
        free = [stack.enter_context(shared_file(f"{name}-{n}").open("ab")) for n in range(count)]
        with held(f"{name}-queue"):
            while True:
                for file in list(free):
                    with contextlib.suppress(BlockingIOError):
                        if count - len(free) < wanted:
                            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                            free.remove(file)
                if count - len(free) == wanted:
                    break
                with waiting():
                    time.sleep(0.02)
        yield


def was_held_since(name: str, moment: float) -> bool:
    path = shared_file(name)
    if not path.exists():
        return False
    with path.open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return path.stat().st_mtime > moment


class MachineLock:
    """The cases of a run share this machine, and a timing has it alone.

    A timing that waits holds up no case, so it starts only when none is running.
    """

    def __init__(self, run_id: str) -> None:
        self._name = f"{run_id}-machine"

    def shared(self) -> contextlib.AbstractContextManager[None]:
        return held(self._name, shared=True)

    def alone(self) -> contextlib.AbstractContextManager[None]:
        """The caller must hold no share."""
        return held(self._name)

    def forget(self) -> None:
        shared_file(self._name).unlink(missing_ok=True)
