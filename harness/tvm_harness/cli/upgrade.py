"""Check whether moving from one TVM to another is safe: what breaks, is fixed or gets slower."""

import argparse
import contextlib
import math

from msgspec.structs import asdict, replace

from tvm_harness.cli.context import recorded_session, refuse_unused_database, timed_say
from tvm_harness.cli.report import add_forms, check_report_file, rendered
from tvm_harness.cli.result import CommandResult
from tvm_harness.core.errors import HarnessError, UsageError
from tvm_harness.core.upgrade import UNDECIDED_TIMING
from tvm_harness.matrix.options import ONE_BUILD, add_options, positive
from tvm_harness.report.terminal import describe_warnings, printable
from tvm_harness.report.upgrade import describe_upgrade
from tvm_harness.report.verdict import Exit, exit_code
from tvm_harness.runner.planning import Plan
from tvm_harness.runner.readiness import get_ready
from tvm_harness.runner.recording import header_of
from tvm_harness.steps.session import open_session
from tvm_harness.store.files import shown


def configure(parser: argparse.ArgumentParser) -> None:
    add, seconds = parser.add_argument, "the time limit for reducing each new failure (default 120)"
    add("models", nargs="*", metavar="MODEL", help="default: the project's")
    add(
        "--from",
        dest="before",
        required=True,
        metavar="PYTHON",
        help="the Python with the TVM that you use now, or a checkout of it",
    )
    add(
        "--to",
        dest="harness_tvm_python",
        metavar="PYTHON",
        help="the Python with the new TVM, or a checkout of it (default: the harness's own)",
    )
    add("--budget", type=positive, default=120, metavar="SECONDS", help=seconds)
    add("--bisect", action="store_true", help="for `git bisect run`: exit 125 if it cannot tell")
    add_forms(parser)
    add_options(add, [*ONE_BUILD, "nightly", "operator"])


def run(arguments: argparse.Namespace) -> CommandResult:
    if not arguments.bisect:
        return _compare(arguments)
    try:
        answer = _compare(arguments)
    except HarnessError as error:
        return CommandResult(
            f"It cannot be tested: {error}", {"error": str(error)}, Exit.CANNOT_TELL
        )
    if answer.code is Exit.INTERRUPTED or answer.data["verdict"] == "unsafe":
        return answer
    is_undecided = any(note.cause == UNDECIDED_TIMING for note in answer.data["notes"])
    return replace(answer, code=Exit.CANNOT_TELL) if answer.code or is_undecided else answer


def _compare(arguments: argparse.Namespace) -> CommandResult:
    from tvm_harness.upgrade.comparison import Compared, compare_cases
    from tvm_harness.upgrade.summary import cases_of_upgrade, sum_up, with_traces

    check_report_file(arguments.out)
    with recorded_session(arguments) as (new, recording), contextlib.ExitStack() as stack:
        config = replace(
            new.config, options=replace(new.config.options, tvm_python=arguments.before)
        )
        old = stack.enter_context(open_session(config, new.progress, new.run_id, onnx=new.onnx))
        new = replace(new, input_sets_deadline=math.inf)
        old = replace(old, machine=new.machine, memory=new.memory, input_sets_deadline=math.inf)
        if not (planned := cases_of_upgrade(new)):
            raise UsageError(
                "there is no project here; name a model, as in: tvm-harness upgrade a.onnx"
            )
        refuse_unused_database(new, [each.case for each in planned])
        plan = Plan(planned, timed_cases=len(planned))
        say = timed_say()
        done = list[Compared]()
        upgrade = None
        old = get_ready(old, plan)
        new = get_ready(new, plan)
        header = header_of(new, plan)
        recording.begin(replace(header, warnings=(*header.warnings, *old.tvm.problems)))
        # Marks the run as an upgrade, even if it is killed.
        recording.note(upgrade=sum_up(old, new, done, is_complete=False))
        with contextlib.suppress(KeyboardInterrupt):
            for each in compare_cases(old, new, planned, say):
                recording.add(each.result, each.log)
                done.append(each)
            order = {id(each): position for position, each in enumerate(planned)}
            done.sort(key=lambda each: order[id(each.planned)])
            found = sum_up(old, new, done, is_complete=True)
            if not arguments.bisect:
                found = with_traces(old, new, found, done, arguments.budget, say)
            upgrade = found
        was_interrupted = upgrade is None
        upgrade = upgrade or sum_up(old, new, done, is_complete=False)
        recording.note(upgrade=upgrade)
        whole = recording.finish(new, complete=not was_interrupted)
    code = exit_code(whole, "command")
    lines = [str(describe_upgrade(upgrade)), describe_warnings(whole.cases, whole.warnings)]
    text = printable("\n".join([*filter(None, lines), f"Stored in {shown(recording.folder)}"]))
    if arguments.format or arguments.out:
        report = rendered(arguments, config, [(recording.folder, whole)])
        text = f"{text}\n{report.text}" if arguments.out else report.text
    return CommandResult(
        text, asdict(upgrade) | {"run": whole.id}, Exit.INTERRUPTED if was_interrupted else code
    )
