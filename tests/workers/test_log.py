"""A long stage shows its progress, and an estimate."""

import itertools

from tvm_harness.wire.worker_errors import Position
from tvm_harness.workers import log


def test_the_estimate_follows_the_pace_of_the_steps(monkeypatch):
    seconds, lines = itertools.count(), []
    monkeypatch.setattr(log.time, "monotonic", lambda: next(seconds))
    with log.Log("m", log.Progress(lines.append, 5)) as case:
        for tick in range(5):
            case.still_at(Position("reference", steps=("run", tick // 2, 16)))
    assert lines == ["m: stage reference, run 3 of 16 (5 s so far, about 28 s more for this stage)"]
