"""List what broke, what was fixed and what changed between two runs."""

import argparse
import shlex

from tvm_harness.cli.context import config_of
from tvm_harness.cli.result import CommandResult
from tvm_harness.matrix.options import add_options
from tvm_harness.report.diff import compare_runs, describe_changes
from tvm_harness.report.terminal import printable
from tvm_harness.report.verdict import Exit, exit_code
from tvm_harness.store.runs import find_run, read_run


def configure(parser: argparse.ArgumentParser) -> None:
    forms = "a run's id, its folder or file, or a results folder"
    parser.add_argument("before", nargs="?", default="previous", help=f"{forms} (default previous)")
    parser.add_argument("after", nargs="?", default="latest", help="the same (default latest)")
    add_options(parser.add_argument, ["results"])


def run(arguments: argparse.Namespace) -> CommandResult:
    results = config_of(arguments).results
    before, after = (read_run(find_run(results, n)) for n in (arguments.before, arguments.after))
    changes = compare_runs(before, after)
    trouble = exit_code(after, "diff")
    text = describe_changes(changes)
    if trouble:
        see = shlex.join(["tvm-harness", "gate", arguments.after])
        text += f"\nThe later run did not test all that it should; see: {see}"
    return CommandResult(
        printable(text), changes, Exit.FINDINGS if changes.broke or changes.changed else trouble
    )
