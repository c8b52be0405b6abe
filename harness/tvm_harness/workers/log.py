"""Collects the output of one case's workers, and shows the progress of a slow one."""

import math
import os
import tempfile
import time
from collections.abc import Callable
from typing import Self

from tvm_harness.core.record import Record
from tvm_harness.wire.worker_errors import Position

_KEPT_BYTES = 200_000
# A worker that is still at the same position is shown this many times less often.
_STANDING_STILL = 3
_WAITED_SECONDS = 1


class Progress(Record, frozen=True):
    """Where to print progress, and after how many seconds without output."""

    say: Callable[[str], None]
    seconds: float


class Log:
    def __init__(self, title: str = "", progress: Progress | None = None) -> None:
        # The reason for each retry of a lease.
        self.retries: list[str] = []
        # The overruns and races that the emulated GPU reported.
        self.from_the_device: list[str] = []
        self._file = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115 (see __exit__)
        self._title = title
        self._progress = progress
        self._started = self._spoke = self._busy = time.monotonic()
        self._said = ""
        # The steps that are being counted, and when they began.
        self._counted: tuple[str, int] | None = None
        self._counting_since = (0.0, 0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def fileno(self) -> int:
        return self._file.fileno()

    @property
    def size(self) -> int:
        # A worker may outlive its log, if its output is not needed.
        return 0 if self._file.closed else os.fstat(self.fileno()).st_size

    def text(self, start: int = 0) -> str:
        """The output so far. The middle of a very long text is left out."""
        end, half = self.size, _KEPT_BYTES // 2
        if end <= start:
            return ""
        if end - start <= _KEPT_BYTES:
            data = os.pread(self.fileno(), end - start, start)
        else:
            gap = f"\n[{end - start - _KEPT_BYTES} bytes left out]\n".encode()
            data = gap.join(os.pread(self.fileno(), half, at) for at in (start, end - half))
        return data.decode(errors="replace")

    def still_at(self, at: Position) -> None:
        """Called many times a second while a worker is busy."""
        if self._progress is None:
            return
        now = time.monotonic()
        # Do not count the time spent waiting for another case, which reports its own progress.
        if now - self._busy > _WAITED_SECONDS:
            self._spoke += now - self._busy
        self._busy = now
        count, left = self._count_and_estimate(at, now)
        parts = (f"stage {at.stage}", at.pass_name, at.node, count)
        place = ", ".join(filter(None, parts))
        patience = self._progress.seconds * (_STANDING_STILL if place == self._said else 1)
        if now - self._spoke >= patience:
            self._spoke, self._said = now, place
            times = ", ".join(filter(None, [f"{now - self._started:.0f} s so far", left]))
            self._progress.say(f"{self._title}: {place} ({times})")

    def _count_and_estimate(self, at: Position, now: float) -> tuple[str, str]:
        """Each is empty if it is unknown. The estimate assumes the pace of the steps so far."""
        if at.steps is None:
            self._counted = None
            return "", ""
        what, done, total = at.steps
        since, first = self._counting_since
        if self._counted != (what, total) or done < first:
            self._counted, self._counting_since = (what, total), (now, done)
            since, first = now, done
        count = f"{what} {done + 1} of {total}"
        if done == first:
            return count, ""
        left = (now - since) / (done - first) * (total - done)
        return count, f"about {math.ceil(left)} s more for this stage"
