"""Shows one line with a run's progress, and an estimate of the time that is left."""

import contextlib
import os
import threading
import time
from collections.abc import Generator, Iterator, Sequence

import pytest

from tvm_harness.plugin import stash
from tvm_harness.report.progress import RunProgress
from tvm_harness.runner.ordering import expected_seconds
from tvm_harness.workers.locks import shared_file

# A terminal's line is redrawn in place. A log gets a first line, and then one now and then.
_REDRAW_SECONDS, _FIRST_LOG_SECONDS, _LOG_SECONDS = 1, 20, 60
# After this long, a note about a slow stage is taken to be out of date.
_NOTE_SECONDS = 16
# The line is drawn below the cursor, which stays in pytest's row of dots. The first two codes
# scroll the screen if that row is the last one.
_DRAW, _ERASE = "\x1bD\x1bM\x1b7\x1bD\r{}\x1b[K\x1b8", "\x1b[J"


class ProgressLine:
    def __init__(self, config: pytest.Config, terminal: int, run_id: str) -> None:
        self._terminal, self._stash = terminal, config.stash
        has_other_output = config.getoption("capture") == "no" or config.getini("log_cli")
        is_capable = os.isatty(terminal) and os.environ.get("TERM") != "dumb"
        self._is_in_place = is_capable and not has_other_output
        self._progress = RunProgress({}, set())
        # A file, so that the workers of xdist can write it too.
        self._note = shared_file(f"{run_id}-slow-stage")
        self._lock = threading.RLock()
        self._has_ended = threading.Event()
        # The text that is on the screen, or should be once pytest has written.
        self._drawn = ""

    def note_slow_stage(self, text: str) -> None:
        with contextlib.suppress(OSError):
            self._note.write_text(text, encoding="utf-8")

    def note_checked(self, test: str) -> None:
        with self._lock:
            self._progress.note_checked(test, time.monotonic())

    def note_finished(self, test: str) -> None:
        with self._lock:
            self._progress.note_finished(test, time.monotonic())

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        shared, tests = session.config.stash, [item.nodeid for item in session.items]
        seconds, timed = dict.fromkeys(tests, 0.0), set[str]()
        if stash.HEADER in shared:
            cases = [each for each in shared[stash.PLAN].cases if each.name in seconds]
            seconds |= expected_seconds(shared[stash.SESSION], cases)
            timed = {each.name for each in cases if each.suite.is_timed}
        elif tests:
            return (yield)  # it is a run of the project's other tests
        self._progress = RunProgress(seconds, timed, time.monotonic())
        threading.Thread(target=self._tick, daemon=True).start()
        try:
            return (yield)
        finally:
            self._end()

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        if not self._progress.count:
            self._progress = RunProgress(dict.fromkeys(ids, 1.0), set(), time.monotonic())

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logstart(self) -> Generator[None, None, None]:
        with self._out_of_the_way():
            yield

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        if report.when == "teardown":
            self.note_finished(report.nodeid)
        with self._out_of_the_way():
            yield

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logfinish(self) -> Generator[None, None, None]:
        with self._out_of_the_way():
            yield

    def pytest_unconfigure(self) -> None:
        self._note.unlink(missing_ok=True)

    def pytest_enter_pdb(self) -> None:
        self._end()

    def _end(self) -> None:
        with self._lock, self._out_of_the_way():
            self._has_ended.set()
            self._drawn = ""

    @contextlib.contextmanager
    def _out_of_the_way(self) -> Iterator[None]:
        with self._lock:
            self._write(self._drawn and _ERASE)
            yield
            self._write(self._drawn and _DRAW.format(self._drawn))

    def _tick(self) -> None:
        pause = _REDRAW_SECONDS if self._is_in_place else _FIRST_LOG_SECONDS
        while not self._has_ended.wait(pause):
            with self._lock:
                if stash.HEADER in self._stash and not self._has_ended.is_set():
                    self._show()
            pause = _REDRAW_SECONDS if self._is_in_place else _LOG_SECONDS

    def _show(self) -> None:
        from tvm_harness.report.terminal import printable

        text = self._progress.describe(time.monotonic())
        with contextlib.suppress(OSError):
            if time.time() - self._note.stat().st_mtime < _NOTE_SECONDS:
                text += f"; {printable(self._note.read_text('utf-8', 'replace'))}"
        if not self._is_in_place:
            self._write(f"\n{text}\n")
            return
        width = os.get_terminal_size(self._terminal).columns or 80
        self._drawn = " ".join(text.split())[: width - 1]
        self._write(_DRAW.format(self._drawn))

    def _write(self, text: str) -> None:
        if text:
            with contextlib.suppress(OSError):
                os.write(self._terminal, text.encode())
