"""Checks that a model with its tuned schedules is correct, and no slower than without them."""

from pathlib import Path

from msgspec.structs import replace

from tvm_harness.core.measurement import Ratio, against_peers, peer_columns
from tvm_harness.core.record import Record
from tvm_harness.core.result import Failure
from tvm_harness.core.units import format_seconds
from tvm_harness.matrix.levels import TUNED, find_level, with_database
from tvm_harness.steps.conditions import threshold_of
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import Variation, vary
from tvm_harness.timing.conditions import (
    machine_for_timing,
)
from tvm_harness.timing.peers import time_peers_alone
from tvm_harness.timing.ratios import interval_of
from tvm_harness.timing.rounds import time_side_by_side
from tvm_harness.workers.log import Log


class WholeModelCheck(Record, frozen=True):
    # Whether the winners were stored. Otherwise the database keeps what it had.
    is_accepted: bool
    text: str
    # The time of the build that `tuned` now gives, and the winners' ratio to the start's.
    seconds: float | None = None
    ratio: Ratio | None = None
    onnxruntime_seconds: float | None = None
    failure: Failure | None = None


def check_whole_model(
    session: Session, start: Variation, folder: Path, log: Log
) -> WholeModelCheck:
    """A kernel is timed alone with warm caches, so its winner can still lose inside the model."""
    case, name = start.case, start.case.level.name
    tuned = vary(session, replace(case, level=with_database(find_level(TUNED, {}), folder, name)))
    if (failure := tuned.seen.failure) is not None:
        text = f"With the winners the model fails, so they were not stored: {failure.first_line}"
        return WholeModelCheck(False, text, failure=failure)
    libraries = [each.seen.build.library for each in (tuned, start) if each.seen.build]
    has_changed = libraries[0] != libraries[1]
    fingerprint, samples = time_side_by_side(session, case, start.model, libraries, log)
    with machine_for_timing(session, case):
        peers = time_peers_alone(session, case, start.model, fingerprint, log)
    ratio = interval_of(*samples)
    # One of the two must be kept even if the difference is undecided, so the estimate chooses.
    is_accepted = not has_changed or ratio.value <= 1
    seconds = interval_of(samples[0 if is_accepted else 1]).value
    if has_changed:
        text = _describe_gain(ratio, name, threshold_of(session, case), is_accepted)
    else:
        text = f"The schedules are those of {name}"
    text += f". The model is correct, and takes {format_seconds(seconds)}"
    text += f" on {fingerprint.processors}"
    theirs = peer_columns(peers.times, None, fingerprint.processors)
    if theirs:
        factors = {column: seconds / each for column, each in theirs.items()}
        text += f", which is {against_peers(factors)}"
    return WholeModelCheck(is_accepted, f"{text}.", seconds, ratio, peers.first_seconds)


def _describe_gain(ratio: Ratio, start: str, threshold: float, is_accepted: bool) -> str:
    text = f"The winners take {ratio} against {start}"
    if ratio.difference(threshold) == "undecided":
        text += ", which leaves the gain undecided"
    if not is_accepted:
        text += ", so they were not stored"
    return text
