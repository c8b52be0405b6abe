"""Compares the values of one tensor with their allowance, and describes where they differ."""

from dataclasses import dataclass

import numpy as np

from tvm_harness.compare.allowance import Allowance
from tvm_harness.compare.error_maps import error_map_of
from tvm_harness.compare.rules import distances, is_text_tensor, scale_of, widened
from tvm_harness.compare.spread import DRIFTS, DriftMeter
from tvm_harness.wire.error_map import ErrorMap
from tvm_harness.wire.tensors import Tensor
from tvm_harness.wire.words import format_shape

# JSON has no infinity, and a wrong NaN is no worse than any other completely wrong element.
_LARGEST_ERROR = 1e30
# An element is effectively unchecked if its allowance exceeds this fraction of the output's scale.
_FREE = 0.1
_FAR = 100
_MIN_FOR_DEVIATION = 64


@dataclass(frozen=True)
class ValueDifference:
    # The largest difference, relative to the output's scale.
    error: float
    # None if the values agree.
    message: str | None = None
    # Whether the error is so large that only a discontinuous operator could explain it.
    is_far: bool = False
    # How many elements were effectively unchecked.
    free: int = 0
    error_map: ErrorMap | None = None
    # How many elements exceed their allowance, if that is what is wrong.
    wrong: int | None = None


def compare_values(actual: Tensor, reference: Tensor, allowance: Allowance) -> ValueDifference:
    """Both have the same shape and dtype."""
    apart, scale, amounts = distances(actual, reference), scale_of(reference), allowance.amounts
    wrong = np.asarray(apart > amounts)
    if np.any(allowance.may_be_special):
        excused = allowance.may_be_special & ~np.isfinite(widened(actual))
        wrong, apart = wrong & ~excused, np.where(excused, 0.0, apart)
    count = int(np.count_nonzero(wrong))
    if count > allowance.outliers or (wrong & (apart > allowance.outlier_amounts)).any():
        message = f"{count} of {wrong.size} elements differ; the worst"
        message += _worst(actual, reference, np.where(wrong, apart, 0.0), allowance)
        far = np.count_nonzero(apart > _FAR * amounts)
        is_far = bool(far > max(wrong.size // _FAR, 2) or apart.max() > _FAR * amounts.max())
        error_map = error_map_of(apart, amounts, wrong) if wrong.ndim else None
        return ValueDifference(
            _share(apart[wrong], scale[wrong]), message, is_far, error_map=error_map, wrong=count
        )
    free = np.count_nonzero((amounts > _FREE * scale + 1e-30) | allowance.may_be_special)
    return ValueDifference(
        _share(apart, scale), _drift(actual, reference, allowance), free=int(free)
    )


def looseness_of(reference: Tensor, allowance: Allowance) -> float:
    """The median allowance, as a fraction of the standard deviation of the reference."""
    if "float" not in reference.dtype.name or reference.size < _MIN_FOR_DEVIATION:
        return 0.0
    values = widened(reference)
    deviation = float(np.std(np.where(np.isfinite(values), values, 0.0)))
    return float(np.median(allowance.amounts)) / deviation if deviation else 0.0


def error_between(actual: Tensor, reference: Tensor) -> float:
    return _share(distances(actual, reference), scale_of(reference))


def _share(apart: Tensor, scale: Tensor) -> float:
    with np.errstate(all="ignore"):
        errors = np.where(apart > 0, apart / scale, 0.0)
    finite = errors[np.isfinite(errors)]
    return min(max(float(finite.max(initial=0)), float(finite.size < errors.size)), _LARGEST_ERROR)


def _worst(actual: Tensor, reference: Tensor, apart: Tensor, allowance: Allowance) -> str:
    """Describe the element whose error is largest relative to its allowance."""
    with np.errstate(all="ignore"):
        excess = np.where(apart > 0, apart / np.maximum(allowance.amounts, 1e-100), 0.0)
    place = np.unravel_index(np.argmax(excess), excess.shape)
    text = f", at {format_shape(place)}," if place else ""
    text += f" is {actual[place]!s} and should be {reference[place]!s}"
    if np.isfinite(apart[place]) and not is_text_tensor(reference):
        text += f"\nit is off by {apart[place]:.2g}, and its allowance is "
        text += f"{allowance.amounts[place]:.2g} ({allowance.basis})"
    return text


def _drift(actual: Tensor, reference: Tensor, allowance: Allowance) -> str | None:
    if allowance.drifts is None:
        return None
    drifts = DriftMeter(reference).of(actual)
    worst = int(np.argmax(np.abs(drifts) / allowance.drifts))
    if abs(drifts[worst]) <= allowance.drifts[worst]:
        return None
    return (
        f"each element is within its allowance, but the output's overall {DRIFTS[worst]} is "
        f"{drifts[worst]:+.2g} of its size\n"
        f"the allowance for that is {allowance.drifts[worst]:.2g} ({allowance.basis})"
    )
