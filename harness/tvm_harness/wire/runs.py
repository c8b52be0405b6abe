"""The order in which a build's input sets are run, and the result of each run."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tvm_harness.wire.tensors import Value


@dataclass(frozen=True)
class ModelRun:
    outputs: list[Value]
    # The indices of the inputs that the run modified.
    overwritten: tuple[int, ...] = ()


def run_order(count: int) -> list[int]:
    """The first input set twice, then the others."""
    return [0, *range(count)]


def each_run(
    run: Callable[[int], ModelRun], is_optional: Sequence[bool], budget: float
) -> Iterator[tuple[int, ModelRun]]:
    """Yield each run with the index of its input set. The optional sets share `budget` seconds."""
    seconds = 0.0
    for index in run_order(len(is_optional)):
        if is_optional[index] and seconds > budget:
            continue
        start = time.monotonic()
        done = run(index)
        seconds = time.monotonic() - start
        if is_optional[index]:
            budget -= seconds
        yield index, done
