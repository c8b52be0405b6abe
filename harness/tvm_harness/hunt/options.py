"""The options of a hunt."""

from datetime import UTC, datetime
from pathlib import Path

from tvm_harness.core.record import Record
from tvm_harness.core.settings import HuntSettings


class HuntOptions(Record, frozen=True):
    """A hunt ends at the first of its limits."""

    graphs: int | None = None
    seconds: float | None = None
    # By default, the seed of an interrupted hunt, or else today's date.
    seed: int | None = None
    shuffles_passes: bool = False
    # Whether the file of known defects is updated with the results.
    saves_defects: bool = True
    # Where every graph is written, with its inputs.
    graphs_folder: Path | None = None


def hunt_options_of(
    settings: HuntSettings, graphs: int | None, seconds: float | None, seed: int | None
) -> HuntOptions:
    seconds = seconds or (settings.seconds if graphs is None else None)
    return HuntOptions(graphs, seconds, seed, settings.more_passes)


def todays_seed() -> int:
    return int(f"{datetime.now(UTC):%Y%m%d}")
