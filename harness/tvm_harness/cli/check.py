"""Compare models with onnxruntime. No project or manifest is needed."""

import argparse

import msgspec

from tvm_harness.cli.context import (
    named_cases,
    recorded_session,
    refuse_to_time,
    refuse_unused_database,
    run_with_progress,
)
from tvm_harness.cli.operator_advice import OperatorAdvice, advise_on
from tvm_harness.cli.result import CommandResult, result_of_run
from tvm_harness.core.errors import UsageError
from tvm_harness.matrix.options import add_options
from tvm_harness.report.terminal import printable
from tvm_harness.runner.planning import PlannedCase, plan_run
from tvm_harness.runner.readiness import get_ready
from tvm_harness.runner.recording import header_of
from tvm_harness.suites.latency.check import LATENCY
from tvm_harness.suites.table import ACCURACY, output_suite


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="*", metavar="MODEL", help="a model file or a zoo name")
    parser.add_argument("--latency", action="store_true", help="also time each correct case")
    add_options(parser.add_argument)
    add_options(parser.add_argument, ["jobs"])


def run(arguments: argparse.Namespace) -> CommandResult:
    if not (arguments.models or arguments.harness_model or arguments.harness_operator):
        raise UsageError("name a model, as in: tvm-harness check model.onnx")
    with recorded_session(arguments) as (session, recording):
        config = session.config
        is_timed = arguments.latency or config.options.update_baseline
        cases = named_cases(session, LATENCY if is_timed else ACCURACY)
        if config.options.operator and not cases:
            raise UsageError(f"no model has the operator {' or '.join(config.options.operator)}")
        refuse_to_time(cases if is_timed else [])
        refuse_unused_database(session, cases)
        if config.options.baseline_python and not is_timed:
            raise UsageError("--baseline-python has no effect without timings; add --latency")
        plan = plan_run(
            config, [PlannedCase(LATENCY if is_timed else output_suite(c), c) for c in cases]
        )
        session = get_ready(session, plan)
        recording.begin(header_of(session, plan))
        was_interrupted = run_with_progress(
            session, plan, lambda done: recording.add(done.result, done.log)
        )
        advice = {} if was_interrupted else advise_on(session, [each.case for each in plan.cases])
        answer = result_of_run(session, recording, was_interrupted)
    text = printable("".join(_describe(*pair) for pair in advice.items())) + answer.text
    return CommandResult(
        text, {**msgspec.structs.asdict(answer.data), "operators": advice}, answer.code
    )


def _describe(model: str, advice: OperatorAdvice) -> str:
    operators = [name for name in advice.unsupported if name not in advice.local_functions]
    lines = [f"TVM cannot import {', '.join(operators)}"] if operators else []
    for name in advice.local_functions:
        lines.append(
            f"{name} is a local function, which TVM imports only after --prepare=inline or fold"
        )
    for operator, tests in advice.known_wrong.items():
        alike = f"{len(tests)} of ONNX's tests with similar types and attributes"
        lines.append(f"{operator} is known to be wrong in {alike}, such as {tests[0]}")
    return "\n  ".join([f"Operators of {model}", *lines]) + "\n\n" if lines else ""
