"""Show what this installation can compile and run, and how to enable the rest."""

import argparse

from tabulate import tabulate

from tvm_harness.cli.context import config_of, session_of
from tvm_harness.cli.diagnosis import diagnose
from tvm_harness.cli.result import CommandResult
from tvm_harness.matrix.options import add_options
from tvm_harness.report.verdict import Exit


def configure(parser: argparse.ArgumentParser) -> None:
    add_options(parser.add_argument, ["tvm_python"])


def run(arguments: argparse.Namespace) -> CommandResult:
    with session_of(config_of(arguments)) as session:
        found = diagnose(session)
    rows = [(each.what, "yes" if each.works else "no", each.detail) for each in found.abilities]
    lines = [", ".join(f"{name} {version}" for name, version in found.versions.items()), ""]
    lines.append(tabulate(rows, ["", "works", ""], maxcolwidths=[None, None, 70]))
    lines += ["", *(f"Problem: {problem}" for problem in found.problems)]
    lines += [] if found.problems else ["The installation works."]
    return CommandResult("\n".join(lines), found, Exit.FINDINGS if found.problems else Exit.OK)
