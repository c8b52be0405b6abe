"""Gives a reproducer the exit codes that `git bisect run` reads."""

import contextlib
import faulthandler
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NoReturn

from tvm_harness.wire.worker_errors import Position

Announce = Callable[[Position], None]
_REPRODUCED, CANNOT_TELL = 1, 125
# Used only between the child process and its parent.
MISMATCH, STILL_SLOWER = 3, 4
# A failure to generate or load code can show in any of these stages, depending on when it is
# compiled.
_LATE_STAGES = ("codegen", "export", "upload", "load")


@dataclass(frozen=True)
class ExpectedFailure:
    outcome: str
    stage: str
    # The pass, or in the importer the ONNX operator.
    place: str | None = None
    # The limit on time or on bytes, if exceeding it is the defect.
    seconds: int = 0
    memory: int = 0

    def is_at(self, stage: str, place: str) -> bool:
        if self.stage in _LATE_STAGES:
            return stage in _LATE_STAGES
        return stage == self.stage and place == (self.place or "")


def exit_by(defect: ExpectedFailure, attempt: Callable[[Announce], None]) -> NoReturn:
    """Exit 0 if the attempt succeeds, 1 if it reproduces this defect, and 125 on any other failure.

    The attempt runs in a child process, because a crash would abort `git bisect run`.
    """
    with tempfile.NamedTemporaryFile("r", encoding="utf-8") as notes:
        arguments = (defect, attempt, Path(notes.name))
        child = multiprocessing.get_context("fork").Process(target=_attempt, args=arguments)
        child.start()
        if defect.memory and _exceeds(child, defect.memory):
            print(f"Out of memory: it needs more than {defect.memory} bytes.", file=sys.stderr)
            sys.exit(_REPRODUCED)
        child.join()
        code = child.exitcode or 0
        stage, _, place = notes.read().partition(" ")
    if code in (0, CANNOT_TELL):
        sys.exit(code)
    if code == STILL_SLOWER:
        still_reproduces = defect.outcome == "slower"
    elif code == MISMATCH:
        still_reproduces = defect.outcome.startswith(("wrong-", "nondeterministic"))
    elif code > 0:
        still_reproduces = defect.outcome.endswith("-error") and defect.is_at(stage, place)
    else:
        print(f"Killed by {signal.Signals(-code).name}.", file=sys.stderr)
        is_too_much = -code in (signal.SIGALRM, signal.SIGKILL) and defect.outcome == "timeout"
        still_reproduces = is_too_much or (defect.outcome == "crash" and defect.is_at(stage, place))
    if not still_reproduces:
        what = "slowdown" if defect.outcome == "slower" else defect.outcome
        print(f"That is not the {what} that this script is for.", file=sys.stderr)
    sys.exit(_REPRODUCED if still_reproduces else CANNOT_TELL)


def _exceeds(child: BaseProcess, limit: int) -> bool:
    """Wait for the child, and kill it if it and its own children use more memory than this."""
    while child.is_alive():
        family = _family_of(child.pid or 0)
        if sum(map(_resident_bytes, family)) > limit:
            for pid in family:
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            child.join()
            return True
        time.sleep(0.02)
    return False


def _family_of(pid: int) -> list[int]:
    with contextlib.suppress(OSError):
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return [pid, *(member for child in children for member in _family_of(int(child)))]
    return [pid]


def _resident_bytes(pid: int) -> int:
    with contextlib.suppress(OSError):
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE")
    return 0


def _attempt(defect: ExpectedFailure, attempt: Callable[[Announce], None], notes: Path) -> NoReturn:
    """The file `notes` records how far it got."""

    def announce(at: Position) -> None:
        notes.write_text(f"{at.stage} {at.pass_name or at.operator or ''}", encoding="utf-8")

    faulthandler.enable()
    faulthandler.register(signal.SIGALRM, chain=True)
    signal.alarm(defect.seconds)
    try:
        attempt(announce)
    except Exception as error:  # noqa: BLE001 (TVM raises every kind)
        traceback.print_exc()
        # An error raised in this script means that its calls do not work with this TVM.
        is_ours = traceback.extract_tb(error.__traceback__)[-1].filename == __file__
        sys.exit(CANNOT_TELL if is_ours else _REPRODUCED)
    sys.exit(0)
