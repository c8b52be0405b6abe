"""What a hunt is asked for."""

from datetime import UTC, datetime
from pathlib import Path

from tvm_harness.core.record import Record
from tvm_harness.core.settings import HuntSettings


class Wish(Record, frozen=True):
    """A hunt ends at the first of its limits."""

    graphs: int | None = None
    seconds: float | None = None
    # By default, that of an interrupted hunt, or else today's.
    seed: int | None = None
    is_shuffling: bool = False
    # Whether the file of known defects takes in what the hunt finds.
    is_kept: bool = True
    # Where every graph is written, with its inputs.
    graphs_folder: Path | None = None


def wish_of(
    settings: HuntSettings, graphs: int | None, seconds: float | None, seed: int | None
) -> Wish:
    seconds = seconds or (settings.seconds if graphs is None else None)
    return Wish(graphs, seconds, seed, settings.more_passes)


def todays_seed() -> int:
    return int(f"{datetime.now(UTC):%Y%m%d}")
