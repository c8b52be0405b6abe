"""Which runs a build is given on its device, and what each of them leaves."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tvm_harness.wire.tensors import Value


@dataclass(frozen=True)
class ModelRun:
    outputs: list[Value]
    # The positions of the inputs that were no longer the same afterwards.
    overwritten: tuple[int, ...] = ()


def run_order(count: int) -> list[int]:
    """The first input set twice, then the others."""
    return [0, *range(count)]


def each_run(
    run: Callable[[int], ModelRun], is_optional: Sequence[bool], budget: float
) -> Iterator[tuple[int, ModelRun]]:
    """Each with the position of its input set. The optional sets share `budget` seconds."""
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
