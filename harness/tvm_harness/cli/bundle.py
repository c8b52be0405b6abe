"""Pack cases for a device that RPC cannot reach, or collect their results as a run."""

import argparse
from pathlib import Path

from tvm_harness.bundle.packing import check_can_pack, collect, pack, read_bundle
from tvm_harness.cli.context import (
    config_of,
    recorded_session,
    refuse_options,
    refuse_unused_database,
    run_with_progress,
    session_of,
)
from tvm_harness.cli.result import CommandResult, result_of_run
from tvm_harness.core.errors import UsageError
from tvm_harness.matrix.matrix import Matrix
from tvm_harness.matrix.options import FOR_STORED_RUNS, Options, add_options
from tvm_harness.report.terminal import describe_warnings, printable
from tvm_harness.report.verdict import Exit
from tvm_harness.runner.planning import Plan, PlannedCase
from tvm_harness.runner.readiness import get_ready
from tvm_harness.runner.recording import RunHeader, project_warnings
from tvm_harness.runner.run import Finished
from tvm_harness.suites.table import ACCURACY, SUITES
from tvm_harness.wire.words import plural


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path)
    parser.add_argument(
        "--collect", action="store_true", help="check the outputs that the device wrote to DIR"
    )
    add_options(parser.add_argument)
    add_options(parser.add_argument, ["jobs"])


def run(arguments: argparse.Namespace) -> CommandResult:
    if arguments.harness_threads:
        raise UsageError("a bundle cannot set --threads; set TVM_NUM_THREADS where you run it")
    return _collect(arguments) if arguments.collect else _pack(arguments)


def _collect(arguments: argparse.Namespace) -> CommandResult:
    used = ("results", "update_expectations", "memory_limit", "no_cache", "jobs")
    others = (name for name in Options.__struct_fields__ if name not in used)
    refuse_options(arguments, "bundle --collect", others)
    with recorded_session(arguments) as (session, recording):
        bundle, machine = read_bundle(arguments.folder)
        versions = bundle.versions | {"device-tvm": machine.pop("tvm", "")}
        planned = (*(case.result.id for case in bundle.cases), *bundle.not_packed)
        recording.begin(RunHeader(versions, bundle.seed, planned))
        recording.note(machine=machine)
        for result, log in collect(session, bundle, arguments.folder):
            recording.add(result, log)
        return result_of_run(session, recording)


def _pack(arguments: argparse.Namespace) -> CommandResult:
    refuse_options(arguments, "bundle without --collect", FOR_STORED_RUNS)
    config = config_of(arguments, compile_only=True, update_expectations=False)
    folder = arguments.folder
    with session_of(config) as session:
        cases = ACCURACY.cases(session, Matrix(config, SUITES))
        built = list[Finished]()
        if not cases:
            raise UsageError("there is no model to pack; name one with --model")
        refuse_unused_database(session, cases)
        plan = Plan([PlannedCase(ACCURACY, case, needs_device=False) for case in cases])
        session = get_ready(session, plan)
        check_can_pack(session, cases, folder)
        was_interrupted = run_with_progress(session, plan, built.append)
        bundle = pack(session, cases, built, folder)
        warnings = project_warnings(session)
    session.machine.forget()
    packed = sum(case.library is not None for case in bundle.cases)
    lines = [f"Packed {packed} of {plural(len(cases), 'case')} in {folder}."]
    if bundle.not_packed:
        lines.append(f"{len(bundle.not_packed)} were not built; the run will list them as not run.")
    if packed < len(bundle.cases):
        lines.append("The others failed to build; the run will report their errors.")
    lines += filter(None, [describe_warnings([each.result for each in built], warnings)])
    lines += ["On the device: python run.py", f"Back here: tvm-harness bundle --collect {folder}"]
    data = {"folder": folder, "packed": packed, "cases": [case.result for case in bundle.cases]}
    code = Exit.INTERRUPTED if was_interrupted else Exit.OK if packed else Exit.FINDINGS
    return CommandResult(printable("\n".join(lines)), data, code)
