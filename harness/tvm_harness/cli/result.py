"""What a command returns."""

from typing import Any

from tvm_harness.core.record import Record
from tvm_harness.report.change_summary import summarise_changes_in
from tvm_harness.report.terminal import render
from tvm_harness.report.verdict import Exit, exit_code
from tvm_harness.runner.recording import Recording
from tvm_harness.steps.session import Session
from tvm_harness.store.files import shown


class CommandResult(Record, frozen=True):
    text: str
    data: Any
    code: int = Exit.OK


def result_of_run(
    session: Session, recording: Recording, was_interrupted: bool = False
) -> CommandResult:
    """Finish the run and summarise it."""
    run = recording.finish(session, complete=not was_interrupted)
    lines = [
        render(run, summarise_changes_in(session.config.results, run)),
        *(f"Updated {shown(path)}" for path in recording.updated),
    ]
    lines.append(f"Stored in {shown(recording.folder)}")
    code = Exit.INTERRUPTED if was_interrupted else exit_code(run, "command")
    return CommandResult("\n".join(lines), run, code)
