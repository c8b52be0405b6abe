"""Time correct builds beside onnxruntime, and show where the time goes."""

import argparse
import contextlib

from msgspec.structs import asdict

from tvm_harness.cli.context import (
    named_cases,
    recorded_session,
    refuse_to_time,
    refuse_unused_database,
    timed_say,
    with_defaults,
)
from tvm_harness.cli.report import add_forms, check_report_file, rendered
from tvm_harness.cli.result import CommandResult
from tvm_harness.core.benchmark import Benchmark
from tvm_harness.core.case import NATIVE
from tvm_harness.core.errors import UsageError
from tvm_harness.matrix.levels import FAST
from tvm_harness.matrix.options import ONE_BUILD, Defaults, add_options, positive
from tvm_harness.report.benchmark import describe_benchmark
from tvm_harness.report.terminal import describe_failures, describe_limits, printable
from tvm_harness.report.verdict import Exit, exit_code
from tvm_harness.runner.planning import Plan, PlannedCase
from tvm_harness.runner.readiness import get_ready
from tvm_harness.runner.recording import header_of
from tvm_harness.store.files import shown
from tvm_harness.suites.table import output_suite

_DEFAULTS = Defaults(targets=(NATIVE,), levels=(FAST,))


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help="a model file or a zoo name")
    seconds = "the time for the rounds of each model (default: latency.budget, 30)"
    add("--budget", type=positive, metavar="SECONDS", help=seconds)
    add_forms(parser)
    add_options(add, [*ONE_BUILD, "tvm_python", "peer_python"], _DEFAULTS)


def run(arguments: argparse.Namespace) -> CommandResult:
    from tvm_harness.bench.benchmarking import benchmark

    if not (arguments.models or arguments.harness_model):
        raise UsageError("name a model, as in: tvm-harness bench model.onnx")
    check_report_file(arguments.out)
    with recorded_session(arguments) as (session, recording):
        cases = named_cases(with_defaults(session, _DEFAULTS))
        refuse_to_time(cases)
        refuse_unused_database(session, cases)
        plan = Plan([PlannedCase(output_suite(c), c) for c in cases])
        config = session.config
        session = get_ready(session, plan)
        recording.begin(header_of(session, plan))
        budget = arguments.budget or config.project.settings.latency.budget
        found = Benchmark()
        is_complete = False
        with contextlib.suppress(KeyboardInterrupt):
            for found in benchmark(session, plan.cases, budget, timed_say(), recording.add):
                recording.note(benchmark=found)
            is_complete = True
        whole = recording.finish(session, complete=is_complete)
    parts = [*describe_failures(whole), *describe_limits(whole)]
    parts += [f"Stored in {shown(recording.folder)}", str(describe_benchmark(found))]
    text = printable("\n\n".join(parts))
    if arguments.format or arguments.out:
        report = rendered(arguments, config, [(recording.folder, whole)])
        text = f"{text}\n\n{report.text}" if arguments.out else report.text
    code = exit_code(whole, "command") if is_complete else Exit.INTERRUPTED
    return CommandResult(text, asdict(found) | {"cases": whole.cases, "run": whole.id}, code)
