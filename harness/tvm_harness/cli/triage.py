"""Reduce a failing or slow model, find the pass at fault, and write a reproducer."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tvm_harness.cli.context import (
    add_one_model,
    config_of,
    lazy_recording,
    one_model,
    ready_for,
    refuse_to_time,
    refuse_unused_database,
    session_of,
    timed_say,
)
from tvm_harness.cli.result import CommandResult, conclusion_of, with_stored_run
from tvm_harness.core.case import Case
from tvm_harness.core.errors import UsageError
from tvm_harness.core.units import slug
from tvm_harness.matrix.config import Config
from tvm_harness.matrix.options import FOR_STORED_RUNS, add_options, all_but, positive
from tvm_harness.report.terminal import printable
from tvm_harness.report.verdict import Exit
from tvm_harness.runner.recording import project_warnings
from tvm_harness.steps.session import Session

if TYPE_CHECKING:
    from tvm_harness.triage.findings import Findings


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
    add("--slower-than", metavar="LEVEL", help="find why --opt-level is slower than this level")
    add("--out", type=Path, metavar="DIR", help="default results/triage/CASE/")
    add("--add", nargs="?", const="", metavar="NAME", help="copy the reduced model into models/")
    add_options(add, [*all_but(*FOR_STORED_RUNS), "jobs"])


def run(arguments: argparse.Namespace) -> CommandResult:
    from tvm_harness.triage.bug_report import check_report_folder

    check_report_folder(arguments.out)
    config = config_of(arguments)
    recording = lazy_recording(arguments, config)
    with session_of(config) as session:
        cases = one_model("triage", session)
        examine = _failure if arguments.slower_than is None else _slowdown
        answer = examine(arguments, session, cases)
        conclusion = conclusion_of("Triage", answer.text.partition("\n")[0], answer)
        return with_stored_run(session, recording, answer, conclusion=conclusion)


def _failure(arguments: argparse.Namespace, session: Session, cases: list[Case]) -> CommandResult:
    from tvm_harness.triage.findings import describe
    from tvm_harness.triage.investigation import investigate

    refuse_unused_database(session, cases)
    tell = timed_say()
    found = investigate(ready_for(session, cases), cases, arguments.budget, arguments.out, tell)
    found = replace(found, warnings=project_warnings(session) + found.warnings)
    found = _added(arguments, session.config, cases[0], found)
    code = Exit.FINDINGS if found.failure else Exit.OK
    return CommandResult(
        printable(describe(found)), found, Exit.INTERRUPTED if found.was_interrupted else code
    )


def _slowdown(arguments: argparse.Namespace, session: Session, cases: list[Case]) -> CommandResult:
    from tvm_harness.triage.slow_findings import SLOWER, UNDECIDED, describe_slowdown
    from tvm_harness.triage.slowdown import investigate_slowdown

    config = session.config
    if config.options.compile_only:
        raise UsageError("--slower-than needs timings, so drop --compile-only")
    options = replace(config.options, opt_level=(arguments.slower_than,))
    others = one_model("triage", replace(session, config=replace(config, options=options)))
    if len(cases) != 1 or len(others) != 1:
        example = "--opt-level=3 --slower-than=2"
        raise UsageError(f"--slower-than compares two levels at one set of sizes, as in: {example}")
    refuse_to_time(cases)
    refuse_unused_database(session, [*cases, *others])
    session = ready_for(session, [*cases, *others])
    found = investigate_slowdown(
        session, cases[0], others[0], arguments.budget, arguments.out, timed_say()
    )
    found = replace(found, warnings=project_warnings(session) + found.warnings)
    found = replace(found, findings=_added(arguments, config, cases[0], found.findings))
    code = {SLOWER: Exit.FINDINGS, UNDECIDED: Exit.INFRASTRUCTURE}.get(found.outcome, Exit.OK)
    code = Exit.INTERRUPTED if found.findings.was_interrupted else code
    return CommandResult(printable(describe_slowdown(found)), found.as_data(), code)


def _added(
    arguments: argparse.Namespace, config: Config, case: Case, found: "Findings"
) -> "Findings":
    from tvm_harness.triage.bug_report import add_to_zoo

    if found.reduced_model is None or arguments.add is None:
        return found
    name = slug(arguments.add or f"{found.model}_reduced").replace(".", "_")
    return add_to_zoo(found, config.project.model_folders[0], name, case.model.manifest.importer)
