"""Gives a reproducer the exit codes that `git bisect run` reads."""

import faulthandler
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from tvm_harness.wire.worker_errors import Position

Announce = Callable[[Position], None]
_REPRODUCED, CANNOT_TELL = 1, 125
# Used only between the child process and its parent.
MISMATCH = 3
# The variable that names the file in which the child records how far it got.
_NOTES = "REPRO_NOTES"
# A failure to generate or load code can show in any of these stages, depending on when it is
# compiled.
_LATE_STAGES = ("codegen", "export", "upload", "load")


@dataclass(frozen=True)
class ExpectedFailure:
    outcome: str
    stage: str
    # The pass, or in the importer the ONNX operator.
    place: str | None = None
    seconds: int = 0

    def is_at(self, stage: str, place: str) -> bool:
        if self.stage in _LATE_STAGES:
            return stage in _LATE_STAGES
        return stage == self.stage and place == (self.place or "")


def exit_by(defect: ExpectedFailure, attempt: Callable[[Announce], None]) -> NoReturn:
    """Exit 0 if the attempt succeeds, 1 if it reproduces this defect, and 125 on any other failure.

    The attempt runs in a child process, because a crash would abort `git bisect run`.
    """
    if _NOTES in os.environ:
        _attempt(defect, attempt, Path(os.environ[_NOTES]))
    with tempfile.NamedTemporaryFile("r", encoding="utf-8") as notes:
        code = subprocess.call([sys.executable, __file__], env=os.environ | {_NOTES: notes.name})
        stage, _, place = notes.read().partition(" ")
    if code in (0, CANNOT_TELL):
        sys.exit(code)
    if code == MISMATCH:
        still_reproduces = defect.outcome.startswith("wrong-")
    elif code > 0:
        still_reproduces = defect.outcome.endswith("-error") and defect.is_at(stage, place)
    else:
        print(f"Killed by {signal.Signals(-code).name}.", file=sys.stderr)
        is_too_much = -code in (signal.SIGALRM, signal.SIGKILL) and defect.outcome == "timeout"
        still_reproduces = is_too_much or (defect.outcome == "crash" and defect.is_at(stage, place))
    if not still_reproduces:
        print(f"That is not the {defect.outcome} that this script is for.", file=sys.stderr)
    sys.exit(_REPRODUCED if still_reproduces else CANNOT_TELL)


def _attempt(defect: ExpectedFailure, attempt: Callable[[Announce], None], notes: Path) -> NoReturn:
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
