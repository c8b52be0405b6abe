"""Show each device's queue, and run a tiny model on it end to end."""

import argparse

from tvm_harness.cli.context import config_of, session_of
from tvm_harness.cli.diagnosis import DeviceReport, examine_device
from tvm_harness.cli.result import CommandResult
from tvm_harness.matrix.matrix import Matrix
from tvm_harness.matrix.options import add_options
from tvm_harness.report.terminal import printable
from tvm_harness.report.verdict import Exit
from tvm_harness.suites.table import SUITES


def configure(parser: argparse.ArgumentParser) -> None:
    names = ["device", "target", "rpc_tracker", "rpc_key", "rpc_server", "tvm_python"]
    add_options(parser.add_argument, names)


def run(arguments: argparse.Namespace) -> CommandResult:
    config = config_of(arguments)
    matrix = Matrix(config, SUITES)
    if not config.options.device and matrix.devices[0].is_local:
        config = config_of(arguments, device=("local", *config.project.settings.devices))
        matrix = Matrix(config, SUITES)
    with session_of(config) as session:
        session.start()
        reports = [examine_device(session, *place) for place in matrix.places]
    code = Exit.OK if all(report.works for report in reports) else Exit.INFRASTRUCTURE
    return CommandResult(printable("\n".join(map(_describe, reports))), {"devices": reports}, code)


def _describe(report: DeviceReport) -> str:
    queue = report.queue
    rows = {
        "address": report.address,
        "queue": queue and f"{queue.free} of {queue.boards} boards free, {queue.pending} waiting",
        "hardware": report.fingerprint,
        "cause": report.problem,
        "try": report.hint,
    }
    head = f"{report.name} ({report.target}): {'runs a model' if report.works else 'FAILS'}"
    return "\n  ".join([head, *(f"{label:<9} {text}" for label, text in rows.items() if text)])
