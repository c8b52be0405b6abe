"""How much the reference's outputs change when noise of the size of its rounding is added."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tvm_harness.compare.rules import distances, magnitudes_of, widened
from tvm_harness.wire.tensors import Tensor, Value

DRIFTS = ("gain", "offset", "typical error")


@dataclass(frozen=True)
class Spread:
    """The changes of one tensor, over all the noisy runs."""

    # The largest and the second largest change of each element.
    largest: Tensor
    second: Tensor
    # The elements that became NaN or infinite.
    went_special: Tensor
    # The largest value of each of `DRIFTS`.
    drifts: Tensor
    # One row for each other shape that the tensor had.
    other_shapes: Tensor


@dataclass(frozen=True)
class Noise:
    runs: int
    # The longest chain of discontinuous operators, such as Round or ArgMax, that noise reaches.
    steps: int
    # For each expected value, the spread of each tensor in it.
    spreads: list[list[Spread]]


def tensors_in(value: Value) -> Iterator[Tensor]:
    if isinstance(value, list):
        for item in value:
            yield from tensors_in(item)
    elif value is not None:
        yield value


class SpreadMeter:
    """Takes one run at a time, because all the runs of a large output would not fit in memory."""

    def __init__(self, reference: Tensor) -> None:
        self._reference, self._drifts_of = reference, DriftMeter(reference).of
        still, shapes = np.zeros(reference.shape), np.zeros((0, reference.ndim), np.int64)
        self.spread = Spread(still, still.copy(), still.astype(bool), np.zeros(len(DRIFTS)), shapes)

    def add(self, run: Tensor, noise_scale: float = 1.0) -> None:
        """The changes are divided by `noise_scale`, the factor by which this run's noise was
        increased.
        """
        spread, reference = self.spread, self._reference
        if run.shape != reference.shape:
            shapes = np.vstack(
                [spread.other_shapes, *([run.shape] if run.ndim == reference.ndim else [])]
            )
            self.spread = replace(spread, other_shapes=shapes)
            return
        change = distances(run, reference) / noise_scale
        if (special := np.isinf(change)).any():
            special &= np.isfinite(widened(reference))
            change = np.where(special, 0.0, change)
            np.logical_or(spread.went_special, special, out=spread.went_special)
        np.maximum(spread.second, np.minimum(spread.largest, change), out=spread.second)
        np.maximum(spread.largest, change, out=spread.largest)
        np.maximum(spread.drifts, np.abs(self._drifts_of(run)) / noise_scale, out=spread.drifts)


class DriftMeter:
    """Computes `DRIFTS`, relative to the reference's root mean square.

    Rounding errors are unbiased, so these reveal a bias that is within each element's allowance.
    """

    def __init__(self, reference: Tensor) -> None:
        self._size = 0.0
        if "float" in reference.dtype.name and (peak := magnitudes_of(reference).max(initial=0.0)):
            self._values = widened(reference).ravel()
            finite = np.where(np.isfinite(self._values), self._values, 0.0)
            self._size = float(peak * np.sqrt(np.mean(np.square(finite / peak))))
            self._pattern = finite / self._size

    def of(self, actual: Tensor) -> Tensor:
        if not self._size:
            return np.zeros(len(DRIFTS))
        with np.errstate(all="ignore"):
            error = (widened(actual).ravel() - self._values) / self._size
            error[~np.isfinite(error)] = 0.0
            gain, square = (
                np.einsum("i,i", error, by) / error.size for by in (self._pattern, error)
            )
        return np.array([gain, error.mean(), np.sqrt(square)])


def noise_as_values(noise: Noise) -> list[Value]:
    """Convert it to the contents of a tensor file."""
    spreads: list[Value] = [[list(vars(s).values()) for s in each] for each in noise.spreads]
    return [np.array([noise.runs, noise.steps]), *spreads]


def noise_from_values(values: list[Any]) -> Noise:
    (runs, steps), *spreads = values
    return Noise(int(runs), int(steps), [[Spread(*s) for s in each] for each in spreads])
