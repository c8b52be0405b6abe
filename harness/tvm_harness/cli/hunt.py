"""Find TVM defects with generated graphs. Exit 1 if one of them is new."""

import argparse
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.cli.context import config_of, lazy_recording, session_of, timed_say
from tvm_harness.cli.result import CommandResult, with_stored_run
from tvm_harness.core.evidence import Evidence
from tvm_harness.core.hunt import Hunt
from tvm_harness.matrix.options import ONE_BUILD, add_options, positive, split_words
from tvm_harness.report.hunt import describe_hunts
from tvm_harness.report.terminal import describe_warnings, printable
from tvm_harness.report.verdict import Exit, exit_code_for
from tvm_harness.runner.recording import project_warnings
from tvm_harness.steps.session import Session
from tvm_harness.store.files import shown
from tvm_harness.store.known_defects import KnownDefects

_OPTIONS = (*ONE_BUILD, "shard", "compile_only", "tvm_python", "update_expectations")


def _whole(text: str) -> int:
    if not text.isdecimal() or len(text) > 18:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number of at most 18 digits")
    return int(text)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "models",
        nargs="*",
        metavar="MODEL",
        help="models whose subgraphs seed the generator (default: the zoo)",
    )
    add(
        "--graphs",
        type=_whole,
        metavar="N",
        help="stop after this many graphs, counted over all shards",
    )
    add(
        "--time",
        type=positive,
        metavar="SECONDS",
        help="generate graphs for this long (default 600)",
    )
    add("--seed", type=_whole, metavar="N", help="default: today's date, as YYYYMMDD")
    add(
        "--operator",
        dest="harness_operator",
        action="append",
        metavar="NAME",
        help="generate every graph around this ONNX operator",
    )
    add(
        "--pass",
        dest="passes",
        action="append",
        default=[],
        metavar="NAME",
        help="generate graphs that this Relax pass rewrites",
    )
    add("--more-passes", action="store_true", help="also try other Relax passes, in varied orders")
    add(
        "--keep-graphs",
        type=Path,
        metavar="DIR",
        help="save every graph and its inputs in this folder",
    )
    add_options(add, [name for name in _OPTIONS if name != "tuning_db"])


def run(arguments: argparse.Namespace) -> CommandResult:
    from tvm_harness.hunt.options import Aim, hunt_options_of
    from tvm_harness.hunt.targets import hunt_on_all_targets

    config = config_of(arguments)
    settings = config.project.settings.hunt
    settings = replace(settings, more_passes=arguments.more_passes or settings.more_passes)
    hunt_options = hunt_options_of(settings, arguments.graphs, arguments.time, arguments.seed)
    aim = Aim(passes=tuple(split_words(arguments.passes)))
    hunt_options = replace(hunt_options, aim=aim, graphs_folder=arguments.keep_graphs)
    path = KnownDefects(config.results).path
    recording = lazy_recording(arguments, config)
    with session_of(config) as session:
        # A project's first hunt creates the file, but a checkout's own bugs do not belong in it.
        session.start()
        saves = config.options.update_expectations or (
            not path.exists() and session.tvm.is_installed
        )
        hunt_options = replace(hunt_options, saves_defects=saves)
        try:
            hunts = hunt_on_all_targets(session, hunt_options, timed_say())
        finally:
            session.machine.forget()
        how = {"was_named": True, "is_gated": not config.options.update_expectations}
        stored = tuple(replace(hunt, **how) for hunt in hunts)
        return with_stored_run(session, recording, _answer(session, hunts, saves), hunts=stored)


def _answer(session: Session, hunts: list[Hunt], saves: bool) -> CommandResult:
    config = session.config
    path = KnownDefects(config.results).path
    warnings = describe_warnings((), project_warnings(session))
    parts = [*filter(None, [warnings]), *map(str, describe_hunts(hunts, with_operators=True))]
    has_news = any(hunt.new for hunt in hunts) and not config.options.update_expectations
    evidence = Evidence().with_unchecked(each for hunt in hunts for each in hunt.unchecked)
    code = exit_code_for(evidence, has_news)
    if hunts[-1].was_interrupted:
        parts.append("It was interrupted. Run the same command to resume.")
        code = Exit.INTERRUPTED
    elif saves and any(hunt.new or hunt.mended for hunt in hunts):
        parts.append(f"Updated {shown(path)}; commit it with {shown(path.with_suffix(''))}/")
    # List each defect once, for the first target and device on which it was found.
    defects = {each.name: each for hunt in reversed(hunts) for each in hunt.defects}
    data = {
        "seed": hunts[0].seed,
        "versions": hunts[0].versions,
        "graphs": sum(hunt.graphs for hunt in hunts),
        "defects": list(defects.values()),
        "unchecked": evidence.unchecked,
        "hunts": hunts,
    }
    return CommandResult(printable("\n\n".join(parts)), data, code)
