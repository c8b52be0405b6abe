"""The setup that most commands share."""

import argparse
import contextlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.core.case import Case
from tvm_harness.core.errors import HarnessError, UsageError, internal_error
from tvm_harness.devices.emulated import NO_TIMINGS
from tvm_harness.matrix.config import Config, configure, results_folder
from tvm_harness.matrix.matrix import Matrix
from tvm_harness.matrix.options import Defaults, Options, flag_of, read_options, refuse_repeats
from tvm_harness.report.terminal import printable
from tvm_harness.runner.planning import Plan, PlannedCase
from tvm_harness.runner.readiness import get_ready
from tvm_harness.runner.recording import Recording
from tvm_harness.runner.run import Finished, run_cases
from tvm_harness.steps.session import Session, open_session
from tvm_harness.store.project import find_root, load_project
from tvm_harness.suites.conformance import CONFORMANCE
from tvm_harness.suites.suite import Suite
from tvm_harness.suites.table import ACCURACY, SUITES
from tvm_harness.workers.log import Progress

_SILENT_SECONDS = 5


def config_of(arguments: argparse.Namespace, **instead: object) -> Config:
    """Combine the project at the working directory, the options and any MODEL arguments."""
    refuse_repeats(arguments.words)
    options = read_options(arguments)
    models = (*getattr(arguments, "models", ()), *options.model)
    return configure(load_project(find_root(Path.cwd())), replace(options, model=models, **instead))


def session_of(config: Config) -> contextlib.AbstractContextManager[Session]:
    return open_session(config, Progress(say, _SILENT_SECONDS))


@contextlib.contextmanager
def recorded_session(arguments: argparse.Namespace) -> Iterator[tuple[Session, Recording]]:
    options = read_options(arguments)
    recording = Recording(results_folder(find_root(Path.cwd()), options), arguments.words, options)
    try:
        progress = Progress(say, _SILENT_SECONDS)
        with open_session(config_of(arguments), progress, recording.run_id) as session:
            yield session, recording
    except HarnessError as error:
        recording.give_up(str(error))
        raise
    except Exception as error:
        recording.give_up(internal_error(error))
        raise


def lazy_recording(arguments: argparse.Namespace, config: Config) -> Recording:
    return Recording(config.results, arguments.words, config.options, is_lazy=True)


def refuse_options(arguments: argparse.Namespace, command: str, names: Iterable[str]) -> None:
    """For options that only another form of the command takes."""
    options = read_options(arguments)
    unset = Options()
    for name in names:
        if getattr(options, name) != getattr(unset, name):
            raise UsageError(f"{command} does not take {flag_of(name)}")


def refuse_unused_database(session: Session, cases: list[Case]) -> None:
    if session.config.options.tuning_db and not any(case.level.database for case in cases):
        raise UsageError("--tuning-db has no effect at these levels; add --opt-level=tuned")


def say(text: str) -> None:
    """Print to stderr in a single write, because several threads may print at once."""
    sys.stderr.write(f"{printable(text)}\n")
    sys.stderr.flush()


def timed_say() -> Callable[[str], None]:
    started = time.monotonic()
    return lambda text: say(f"[{time.monotonic() - started:3.0f} s] {text}")


def with_defaults(session: Session, defaults: Defaults) -> Session:
    """Fill in the settings that the project has not stated."""
    project = session.config.project
    settings = project.settings
    if settings.targets is None:
        settings = replace(settings, targets=defaults.targets)
    if settings.opt_levels is None:
        settings = replace(settings, opt_levels=defaults.levels)
    config = replace(session.config, project=replace(project, settings=settings))
    return replace(session, config=config)


def named_cases(session: Session, suite: Suite = ACCURACY) -> list[Case]:
    """The cases of the named models, which may be zoo models, operator tests or both."""
    options = session.config.options
    if not (options.model or options.operator):
        return []
    matrix = Matrix(session.config, SUITES)
    tests = CONFORMANCE.cases(session, matrix) if options.model else []
    return suite.cases(session, matrix) + tests


def add_one_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models",
        nargs="?",
        type=lambda word: [word],
        default=(),
        metavar="MODEL",
        help="a model file or a zoo name",
    )


def one_model(command: str, session: Session) -> list[Case]:
    """One model's cases on one target and device."""
    cases = named_cases(session)
    if len({(case.model.key, case.target.label, case.device.name) for case in cases}) != 1:
        raise UsageError(
            f"{command} takes one model and one target, with one number of threads, "
            f"as in: tvm-harness {command} a.onnx"
        )
    return cases


def refuse_to_time(cases: list[Case]) -> None:
    for case in cases:
        if case.device.is_emulated_gpu:
            raise UsageError(f"device {case.device.name}: {NO_TIMINGS}")


def ready_for(session: Session, cases: list[Case]) -> Session:
    return get_ready(session, Plan([PlannedCase(ACCURACY, case) for case in cases]))


def run_with_progress(session: Session, plan: Plan, keep: Callable[[Finished], None]) -> bool:
    """Run the cases and print a line for each. Return whether Ctrl-C interrupted them."""
    try:
        with contextlib.closing(run_cases(session, plan.cases)) as running:
            for number, finished in enumerate(running, 1):
                keep(finished)
                say(f"[{number}/{len(plan.cases)}] {finished.result.id}: {finished.result.outcome}")
    except KeyboardInterrupt:
        say("tvm-harness: interrupted")
        return True
    return False
