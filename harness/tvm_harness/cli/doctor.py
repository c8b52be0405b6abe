"""Show what this installation can compile and run, and how to enable the rest."""

import argparse
import contextlib

from msgspec.structs import replace
from tabulate import tabulate

from tvm_harness.cli.context import config_of, session_of
from tvm_harness.cli.diagnosis import diagnose
from tvm_harness.cli.result import CommandResult
from tvm_harness.matrix.options import add_options
from tvm_harness.report.verdict import Exit
from tvm_harness.store.cache import Cache


def configure(parser: argparse.ArgumentParser) -> None:
    add_options(parser.add_argument, ["tvm_python", "peer_python"])


def run(arguments: argparse.Namespace) -> CommandResult:
    # A cached build would hide a compiler that has stopped working.
    with (
        session_of(config_of(arguments)) as session,
        contextlib.closing(Cache(session.cache.folder, session.run_id)) as empty,
    ):
        found = diagnose(replace(session, cache=empty))
    rows = [(each.what, "yes" if each.works else "no", each.detail) for each in found.abilities]
    lines = [", ".join(f"{name} {version}" for name, version in found.versions.items()), ""]
    lines.append(tabulate(rows, ["", "works", ""], maxcolwidths=[None, None, 70]))
    lines += ["", *(f"Problem: {problem}" for problem in found.problems)]
    lines += [] if found.problems else ["The installation works."]
    return CommandResult("\n".join(lines), found, Exit.FINDINGS if found.problems else Exit.OK)
