"""How far each element may be from its reference. See `docs/comparison.md` for the reasons."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tvm_harness.compare.rules import TOLERANCES, Rule, magnitudes_of, scale_of
from tvm_harness.compare.spread import Noise, Spread
from tvm_harness.wire.tensors import Tensor
from tvm_harness.wire.words import plural

# For each type, the relative and the absolute error that any correct element may have. They cover a
# few units in the last place, and small numbers that are flushed to zero.
_LAST_PLACES = {
    "float64": (2.0**-49, 2.0**-1022),
    "complex128": (2.0**-49, 2.0**-1022),
    "float32": (2.0**-20, 2.0**-126),
    "complex64": (2.0**-20, 2.0**-126),
    "float16": (2.0**-9, 2.0**-23),
    "bfloat16": (2.0**-6, 2.0**-126),
}
# The allowance is a multiple of the largest change that noise caused. The smaller margin applies
# where the allowance would exceed the usual tolerance.
_MARGIN, _SLIM_MARGIN = 3.0, 2.0
_RUNS_TO_COUNT_OUTLIERS = 16
# Elements are peers unless their scales differ by more than this factor.
_PEER_RATIO = 16
_MIN_SLICE = 16


@dataclass(frozen=True)
class Allowance:
    amounts: Tensor
    # How it was derived, for messages.
    basis: str = ""
    # The elements that may be NaN or infinite, though their reference is not.
    may_be_special: Tensor | bool = False
    # How many elements may exceed their allowance, and the largest error that they may have.
    outliers: int = 0
    outlier_amounts: Tensor | float = 0.0
    # The limit for each of `DRIFTS`, or None if they are not checked.
    drifts: Tensor | None = None


def by_tolerance(reference: Tensor, tolerance: float, basis: str) -> Allowance:
    return Allowance(tolerance * scale_of(reference), basis)


def strict_allowance(reference: Tensor, rule: Rule) -> Allowance:
    """The tightest allowance. An output that meets it does not need a measured one."""
    share, least = _LAST_PLACES.get(reference.dtype.name, (0.0, 0.0))
    amounts = share * magnitudes_of(reference) + least
    return Allowance(np.maximum(amounts, _slack(reference, rule)), "the rounding error of its type")


def unmeasured_allowance(reference: Tensor, rule: Rule) -> Allowance:
    tolerance = rule.usual_tolerance(reference.dtype)
    basis = f"{tolerance:g} of the output's scale" if tolerance else "exact equality"
    usual = by_tolerance(reference, tolerance, basis)
    return replace(usual, amounts=np.maximum(usual.amounts, _slack(reference, rule)))


def measured_allowance(reference: Tensor, rule: Rule, spread: Spread, noise: Noise) -> Allowance:
    floor, usual = strict_allowance(reference, rule).amounts, rule.usual_tolerance(reference.dtype)
    is_whole = reference.dtype.kind in "iub"
    is_narrow = rule.precision.endswith("float16") and not is_whole
    tolerated = np.inf if is_whole else usual * scale_of(reference)
    amounts = floor + np.clip(tolerated, _SLIM_MARGIN * spread.largest, _MARGIN * spread.largest)
    least_drift = max(TOLERANCES[rule.precision], usual, (rule.also_within or (0.0,))[0]) / 2
    outliers = _outliers(spread, floor, noise) if noise.steps > 1 or is_narrow else 0
    return Allowance(
        amounts,
        f"{plural(noise.runs, 'run')} of the reference with noise",
        spread.went_special,
        outliers,
        _SLIM_MARGIN * _largest_among_peers(reference, spread.largest) if outliers else 0.0,
        None if is_whole else _MARGIN * spread.drifts + least_drift,
    )


def _outliers(spread: Spread, floor: Tensor, noise: Noise) -> int:
    """How many elements may exceed their allowance by chance.

    Each new noisy run can change elements that no earlier run changed. This happens when one
    discontinuous operator feeds another, and when a low-precision value saturates. The number of
    elements that only one run changed predicts how many, as in Good-Turing estimation.
    """
    if noise.runs < _RUNS_TO_COUNT_OUTLIERS:
        return 0
    expected = np.count_nonzero(spread.largest > floor + _SLIM_MARGIN * spread.second) / noise.runs
    return int(np.ceil(_MARGIN * expected + 5 * np.sqrt(expected)))


def _largest_among_peers(reference: Tensor, changes: Tensor) -> Tensor:
    """For each element, the largest change in any element whose scale is not much larger.

    An element's scale is that of the smallest-valued slice that contains it, such as the column of
    scores in a tensor that also has boxes.
    """
    magnitudes, scales = magnitudes_of(reference), scale_of(reference)
    for axis, size in enumerate(reference.shape):
        if reference.size >= _MIN_SLICE * size:
            others = tuple(other for other in range(reference.ndim) if other != axis)
            peaks = magnitudes.max(others, keepdims=True)
            # A slice of zeros, as after a Relu, shows nothing about its scale.
            scales = np.minimum(scales, np.where(peaks > 0, peaks, np.inf))
    levels, places = np.unique(scales.ravel(), return_inverse=True)
    largest = np.zeros(len(levels))
    np.maximum.at(largest, places, np.where(np.isfinite(changes), changes, 0.0).ravel())
    last_peer = np.searchsorted(levels, _PEER_RATIO * levels, side="right") - 1
    return np.reshape(np.maximum.accumulate(largest)[last_peer][places], reference.shape)


def _slack(reference: Tensor, rule: Rule) -> Tensor | float:
    is_float = "float" in reference.dtype.name or reference.dtype.kind == "c"
    if rule.also_within is None or not is_float:
        return 0.0
    return rule.also_within[0] * magnitudes_of(reference) + rule.also_within[1]
