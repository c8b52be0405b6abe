"""Reduce a failing model, find the pass at fault, and write a reproducer."""

import argparse
from pathlib import Path

from tvm_harness.cli.context import (
    add_one_model,
    config_of,
    one_model,
    ready_for,
    session_of,
    timed_say,
    warn_if_given,
)
from tvm_harness.cli.result import CommandResult
from tvm_harness.core.units import slug
from tvm_harness.matrix.options import FOR_STORED_RUNS, add_options, positive
from tvm_harness.report.terminal import printable
from tvm_harness.report.verdict import Exit


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_one_model(parser)
    add(
        "--budget",
        type=positive,
        default=300,
        metavar="SECONDS",
        help="for shrinking (default 300)",
    )
    add("--out", type=Path, metavar="DIR", help="default results/triage/CASE/")
    add("--add", nargs="?", const="", metavar="NAME", help="copy the reduced model into models/")
    add_options(add)
    add_options(add, ["jobs"])


def run(arguments: argparse.Namespace) -> CommandResult:
    from tvm_harness.triage.bug_report import add_to_zoo, check_report_folder
    from tvm_harness.triage.findings import describe
    from tvm_harness.triage.investigation import investigate

    warn_if_given(arguments, "triage", FOR_STORED_RUNS)
    check_report_folder(arguments.out)
    config, tell = config_of(arguments), timed_say()
    with session_of(config) as session:
        cases = one_model("triage", session)
        found = investigate(ready_for(session, cases), cases, arguments.budget, arguments.out, tell)
    if found.failure is not None and arguments.add is not None:
        name = slug(arguments.add or f"{found.model}_reduced").replace(".", "_")
        found = add_to_zoo(found, config.project.model_folders[0], name)
    code = Exit.FINDINGS if found.failure else Exit.OK
    return CommandResult(
        printable(describe(found)), found, Exit.INTERRUPTED if found.was_interrupted else code
    )
