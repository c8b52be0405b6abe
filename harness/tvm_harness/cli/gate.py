"""Give a run one verdict: exit 0 if nothing is new, 1 on findings, 3 on infrastructure errors."""

import argparse
from datetime import UTC, datetime

from tvm_harness.cli.context import config_of
from tvm_harness.cli.project_cases import default_cases
from tvm_harness.cli.report import add_runs
from tvm_harness.cli.result import CommandResult
from tvm_harness.core.units import parse_duration
from tvm_harness.report.coverage import had_every_case
from tvm_harness.report.terminal import describe_warnings, printable
from tvm_harness.report.verdict import GateRequirements, decide, describe_gate, exit_code
from tvm_harness.store.merging import gather, merge


def configure(parser: argparse.ArgumentParser) -> None:
    add_runs(parser)
    covers = "fail unless the run covers every default case of the project"
    parser.add_argument("--complete", action="store_true", help=covers)
    parser.add_argument(
        "--max-age", metavar="DURATION", help="fail if the run is older than this, such as 36h"
    )


def run(arguments: argparse.Namespace) -> CommandResult:
    config = config_of(arguments)
    age = arguments.max_age
    most_seconds = None if age is None else parse_duration(age, "--max-age")
    whole = merge([part for _, part in gather(config.results, arguments.runs)])
    needs_listing = arguments.complete or not had_every_case(whole)
    cases = default_cases(config.project.root) if needs_listing else ()
    requirements = GateRequirements(cases, arguments.complete, most_seconds, datetime.now(UTC))
    gate = decide(whole, requirements)
    parts = (describe_gate(gate), describe_warnings(whole.cases, whole.warnings))
    text = "\n\n".join(filter(None, parts))
    return CommandResult(printable(text), gate, exit_code(whole, "gate", requirements))
