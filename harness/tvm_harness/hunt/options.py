"""The options of a hunt."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from tvm_harness.core.case import Case
from tvm_harness.core.record import Record
from tvm_harness.core.settings import HuntSettings
from tvm_harness.matrix.options import Options
from tvm_harness.runner.commands import forwarded_options, place_options


class Aim(Record, frozen=True):
    """What a hunt generates its graphs around."""

    operators: tuple[str, ...] = ()
    passes: tuple[str, ...] = ()
    # Those of the passes that none of the hunt's levels runs.
    missing_passes: tuple[str, ...] = ()

    @property
    def options(self) -> tuple[str, ...]:
        operators = (f"--operator={name}" for name in self.operators)
        return *operators, *(f"--pass={name}" for name in self.passes)


class HuntOptions(Record, frozen=True):
    """A hunt ends at the first of its limits."""

    graphs: int | None = None
    seconds: float | None = None
    # By default, the seed of an interrupted hunt, or else today's date.
    seed: int | None = None
    shuffles_passes: bool = False
    aim: Aim = Aim()
    # Whether the file of known defects is updated with the results.
    saves_defects: bool = False
    # Where every graph is written, with its inputs.
    graphs_folder: Path | None = None


def hunt_options_of(
    settings: HuntSettings, graphs: int | None, seconds: float | None, seed: int | None
) -> HuntOptions:
    seconds = seconds or (settings.seconds if graphs is None else None)
    return HuntOptions(graphs, seconds, seed, settings.more_passes)


def hunt_arguments(
    options: Options, hunt: HuntOptions, case: Case, own_levels: Sequence[str]
) -> tuple[str, ...]:
    """The arguments with which `tvm-harness hunt` checks the same graphs in the same way.

    `own_levels` are those of the hunt, if manifests chose them.
    """
    words = [*(f"--model={name}" for name in options.model), *hunt.aim.options]
    words += ["--more-passes"] if hunt.shuffles_passes else []
    words += [f"--opt-level={names}" for names in options.opt_level or own_levels]
    return *words, *place_options(options, case), *forwarded_options(options)


def todays_seed() -> int:
    return int(f"{datetime.now(UTC):%Y%m%d}")
