"""Search for faster schedules of a model's kernels, for the level `tuned`."""

import argparse
from pathlib import Path

from tabulate import tabulate

from tvm_harness.cli.context import (
    add_one_model,
    config_of,
    lazy_recording,
    one_model,
    ready_for,
    refuse_to_time,
    say,
    session_of,
)
from tvm_harness.cli.result import CommandResult, conclusion_of, with_stored_run
from tvm_harness.core.case import Case
from tvm_harness.core.errors import UsageError
from tvm_harness.core.result import Outcome
from tvm_harness.core.tuning_records import TaskReport
from tvm_harness.core.units import format_seconds
from tvm_harness.inputs.sizes import dim_option
from tvm_harness.matrix.options import FOR_STORED_RUNS, add_options, all_but, positive
from tvm_harness.report.terminal import describe_warnings, printable
from tvm_harness.report.verdict import Exit, exit_code_of
from tvm_harness.runner.commands import repeat_command
from tvm_harness.runner.recording import project_warnings
from tvm_harness.steps.session import Session
from tvm_harness.store.files import shown
from tvm_harness.tune.tuning import GUIDED, SEARCHES, Tuned, tune
from tvm_harness.tune.tuning_run import Budget, findings_of
from tvm_harness.wire.words import plural

_DEFAULT_TRIALS = 256


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_one_model(parser)
    add(
        "--trials",
        type=positive,
        metavar="N",
        help=f"the total number, including those of earlier runs (default {_DEFAULT_TRIALS})",
    )
    add("--time", type=positive, metavar="SECONDS", help="the time limit of this run")
    add("--trial-timeout", type=positive, default=30, metavar="SECONDS", help="default 30")
    add("--search", choices=SEARCHES, help="default guided on a CPU, and random on a GPU")
    add_options(add, all_but(*FOR_STORED_RUNS, "opt_level", "compile_only"))


def run(arguments: argparse.Namespace) -> CommandResult:
    from tvm_harness.triage.workarounds import work_around

    config = config_of(arguments, opt_level=("tuned",))
    trials = arguments.trials or (None if arguments.time else _DEFAULT_TRIALS)
    budget = Budget(trials and max(int(trials), 1), None, arguments.time, arguments.trial_timeout)
    recording = lazy_recording(arguments, config)
    with session_of(config) as session:
        case, *others = one_model("tune", session)
        if others:
            choices = " or ".join(dim_option(c.sizes.dims, "--sizes") for c in (case, *others))
            raise UsageError(f"tune takes one set of sizes; give {choices}")
        refuse_to_time([case])
        if arguments.search == GUIDED and session.backend_of(case).schedule_rules is None:
            raise UsageError(
                f"--search=guided is for CPUs and CUDA, not {case.target.text}; leave it out"
            )
        search = arguments.search or GUIDED
        done = tune(ready_for(session, [case]), case, budget, search, say, work_around)
        answer = _answer(session, case, done)
        trials = plural(sum(task.trials for task in done.tasks), "trial")
        headline = f"{case.id}: {answer.data['outcome']}, after {trials}"
        conclusion = conclusion_of("Tuning", headline, answer)
        return with_stored_run(session, recording, answer, conclusion=conclusion)


def _answer(session: Session, case: Case, done: Tuned) -> CommandResult:
    config, folder = session.config, Path(str(case.level.database))
    warnings = [*project_warnings(session), *done.warnings]
    tasks, failure, was_interrupted = done.tasks, done.failure, done.was_interrupted
    findings = findings_of(
        [task for task in tasks if task.trials or not (failure or was_interrupted)]
    )
    lines = (
        [_table(tasks, done.processors), *findings] if any(task.trials for task in tasks) else []
    )
    lines += filter(None, [describe_warnings((), warnings), *done.remarks])
    outcome = Outcome.TUNING_ERROR if findings else Outcome.PASS
    if failure is not None:
        outcome = failure.outcome
        lines.append(f"{case.id}: {outcome}: {failure.message}")
        lines += [f"  try     {failure.hint}"] if failure.hint else []
    elif was_interrupted:
        lines.append(
            f"Interrupted. The trials so far are in {shown(folder)}; run it again to resume."
        )
    else:
        lines += [f"Stored in {shown(folder)}", f"Check it: {repeat_command(config.options, case)}"]
    data = {
        "outcome": outcome,
        "failure": failure,
        "database": folder,
        "tasks": tasks,
        "findings": findings,
        "was_interrupted": was_interrupted,
        "search": done.search,
        "notes": done.notes,
        "warnings": warnings,
        "check": done.check,
    }
    return CommandResult(
        printable("\n".join(lines)),
        data,
        Exit.INTERRUPTED if was_interrupted else exit_code_of(outcome),
    )


def _table(tasks: list[TaskReport], processors: str) -> str:
    rows = [
        [
            task.name,
            task.weight,
            str(task.trials)
            + (" (all there are)" if task.exhausted and "tuner" not in task.failures else ""),
            task.valid,
            format_seconds(task.best_seconds) if task.best_seconds else "none",
            ", ".join(f"{count} {cause}" for cause, (count, _) in task.failures.items()),
        ]
        for task in tasks
    ]
    return tabulate(
        rows,
        ["task", "calls", "trials", "valid", f"best on {processors}", "failed"],
        disable_numparse=True,
    )
