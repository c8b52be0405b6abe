"""The `tvm-harness` command."""

import argparse
import io
import os
import sys
import traceback
from collections.abc import Sequence
from importlib.metadata import version

from tvm_harness.cli import (
    assess,
    bench,
    build_server,
    bundle,
    cache,
    check,
    devices,
    diff,
    doctor,
    emulate,
    gate,
    hunt,
    init,
    merge,
    pipelines,
    report,
    serve,
    triage,
    tune,
    upgrade,
)
from tvm_harness.cli.result import CommandResult
from tvm_harness.core.errors import HarnessError, UsageError, internal_error
from tvm_harness.core.record import to_json
from tvm_harness.report.verdict import Exit
from tvm_harness.wire.system import unsupported_system

_COMMANDS = (
    assess,
    bench,
    check,
    triage,
    hunt,
    upgrade,
    report,
    diff,
    gate,
    merge,
    tune,
    doctor,
    devices,
    emulate,
    pipelines,
    init,
    bundle,
    serve,
    build_server,
    cache,
)


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may not be able to encode µ
    words = list(sys.argv[1:] if argv is None else argv)
    arguments = _parser().parse_args(words)
    arguments.words = ["tvm-harness", *words]
    try:
        if refusal := unsupported_system():
            raise UsageError(refusal)
        answer: CommandResult = arguments.command(arguments)
    except (HarnessError, OSError) as error:
        print(f"tvm-harness: {error}", file=sys.stderr)
        code = Exit.USAGE if isinstance(error, UsageError) else Exit.INFRASTRUCTURE
        answer = CommandResult("", {"error": str(error)}, code)
    except Exception as error:  # noqa: BLE001 (Python's own exit code of 1 would mean a finding)
        traceback.print_exc()
        print(text := internal_error(error), file=sys.stderr)
        answer = CommandResult("", {"error": text}, Exit.INFRASTRUCTURE)
    except KeyboardInterrupt:
        print("tvm-harness: interrupted", file=sys.stderr)
        return Exit.INTERRUPTED
    try:
        if arguments.json or answer.text:
            print(to_json(answer.data).decode() if arguments.json else answer.text, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return int(answer.code)


def _parser() -> argparse.ArgumentParser:
    description = "A regression and benchmark harness for Apache TVM."
    parser = argparse.ArgumentParser("tvm-harness", description=description, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=version("tvm-harness"))
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in _COMMANDS:
        name = module.__name__.rpartition(".")[2].replace("_", "-")
        summary = module.__doc__
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        module.configure(command)
        command.add_argument("--json", action="store_true", help="print one JSON document")
        command.set_defaults(command=module.run)
    return parser
