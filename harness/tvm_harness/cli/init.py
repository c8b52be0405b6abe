"""Start a project of your own from the shipped suites and zoo."""

import argparse
from pathlib import Path

from tvm_harness.cli.result import CommandResult
from tvm_harness.store.scaffold import scaffold


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path)
    bare = "leave out the shipped zoo, and the operator tests of the nightly run"
    parser.add_argument("--bare", action="store_true", help=bare)


def run(arguments: argparse.Namespace) -> CommandResult:
    made = scaffold(arguments.folder, arguments.bare)
    lines = [f"Wrote {len(made.written)} files in {arguments.folder.resolve()}"]
    lines += [f"Kept your {name}, which differs from the shipped one." for name in made.kept]
    lines += made.advice
    lines.append("Put your models in models/, then run there: pytest suites/")
    return CommandResult("\n".join(lines), made)
