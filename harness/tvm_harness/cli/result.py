"""What a command returns."""

from typing import Any

from msgspec.structs import asdict

from tvm_harness.core.record import Record
from tvm_harness.core.run import Conclusion
from tvm_harness.report.change_summary import summarise_changes_in
from tvm_harness.report.terminal import printable, render
from tvm_harness.report.verdict import Exit, exit_code
from tvm_harness.runner.planning import Plan
from tvm_harness.runner.recording import Recording, header_of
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


def with_stored_run(
    session: Session, recording: Recording, answer: CommandResult, **results: object
) -> CommandResult:
    """Store the run of a command that has no cases. `results` are fields of the run."""
    recording.note(**results)
    recording.begin(header_of(session, Plan([])))
    recording.finish(session, complete=answer.code != Exit.INTERRUPTED)
    data = answer.data if isinstance(answer.data, dict) else asdict(answer.data)
    text = f"{answer.text}\n{printable(recording.mention)}"
    return CommandResult(text, data | {"run": recording.run_id}, answer.code)


def conclusion_of(title: str, headline: str, answer: CommandResult) -> Conclusion:
    return Conclusion(title, headline, answer.text, is_good=answer.code == Exit.OK)
