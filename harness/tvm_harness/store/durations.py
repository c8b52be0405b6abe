"""Stores how long each case took, which is used to balance shards."""

import contextlib
from collections import defaultdict
from pathlib import Path

from tvm_harness.core.errors import HarnessError
from tvm_harness.core.record import Record, to_json
from tvm_harness.core.run import Run
from tvm_harness.store import files

FORMAT = 1
_DURATIONS = "durations.json"


class _Durations(Record, frozen=True):
    format: int
    seconds: dict[str, float]


def note_durations(results: Path, run: Run) -> None:
    seconds, compiled = defaultdict[str, float](float), dict[str, float]()
    for case in run.cases:
        seconds[case.id] += case.seconds
        # Add a cached build's original compile time, since a shard may have to build it again.
        if case.build is not None:
            first = case.build.compile_seconds if case.build.cached else 0
            compiled[case.id] = min(first, compiled.get(case.id, first))
    fresh = {name: round(spent + compiled.get(name, 0), 2) for name, spent in seconds.items()}
    with files.results_lock(results, "durations"):
        known = _Durations(FORMAT, durations(results) | fresh)
        files.write_file(results / "runs" / _DURATIONS, to_json(known))


def durations(results: Path) -> dict[str, float]:
    """The seconds for each case. They only balance the shards, so a damaged file is ignored."""
    with contextlib.suppress(HarnessError):
        return files.read_json(results / "runs" / _DURATIONS, _Durations, FORMAT).seconds
    return {}
