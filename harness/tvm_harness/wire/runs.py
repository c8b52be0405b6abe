"""The order in which a build's input sets are run, and the result of each run."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from tvm_harness.wire.tensors import Value

THREADS_VARIABLE = "TVM_NUM_THREADS"
# TVM reduces a larger number to the size of its pool.
ALL_THREADS = 1024
# How often a build with parallel loops repeats its first input set: usually, and in triage.
REPEATS, PATIENT_REPEATS = 8, 64
_SECONDS_FOR_A_REPEAT = 0.25


@dataclass(frozen=True)
class ModelRun:
    outputs: list[Value]
    # The indices of the inputs that the run modified.
    overwritten: tuple[int, ...] = ()
    # Zero if the build has no parallel loops.
    threads: int = 0
    # This includes copying the inputs and the outputs.
    seconds: float = 0.0


def run_order(count: int) -> list[int]:
    """The first input set twice, then the others."""
    return [0, *range(count)]


def each_run(
    run: Callable[[int], ModelRun],
    is_optional: Sequence[bool],
    budget: float,
    set_threads: Callable[[int], int] | None = None,
    repeats: int = REPEATS,
) -> Iterator[tuple[int, ModelRun]]:
    """Yield each run with the index of its input set. The optional sets share `budget` seconds.

    A build with parallel loops comes with `set_threads`, which returns the number that it set. It
    runs once with one thread, and then repeatedly with several, to reveal a race.
    """
    seconds, threads = 0.0, 0
    for place, index in enumerate(run_order(len(is_optional))):
        if is_optional[index] and seconds > budget:
            continue
        if set_threads is not None and place < 2:
            threads = set_threads(ALL_THREADS if place else 1)
        deadline = time.monotonic() + repeats * _SECONDS_FOR_A_REPEAT
        for _ in range(repeats if place == 1 and threads > 1 else 1):
            start = time.monotonic()
            done = run(index)
            seconds = time.monotonic() - start
            yield index, replace(done, threads=threads, seconds=seconds)
            if time.monotonic() + seconds > deadline:
                break
        if is_optional[index]:
            budget -= seconds
