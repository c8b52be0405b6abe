"""Summarises the errors relative to the allowance, along each axis and as an image."""

from dataclasses import replace

import numpy as np

from tvm_harness.wire.error_map import WITHIN, AxisErrors, ErrorMap
from tvm_harness.wire.tensors import Tensor

_MAX_STRETCHES, _MAX_PATCHES = 48, 32
_MIN_SIDE, _MAX_COLOURS = 2, 4


def error_map_of(apart: Tensor, amounts: Tensor, wrong: Tensor) -> ErrorMap:
    with np.errstate(all="ignore"):
        steps = np.ceil(2 * np.log10(apart / np.maximum(amounts, 1e-300))) + WITHIN
    least, most = np.where(wrong, WITHIN + 1, 0), np.where(wrong, 15, WITHIN)
    digits = np.clip(np.nan_to_num(steps), least, most).astype(np.uint8)
    axes = []
    for axis, size in enumerate(digits.shape):
        starts = _starts(size, _MAX_STRETCHES)
        others = tuple(other for other in range(digits.ndim) if other != axis)
        shares = np.add.reduceat(wrong.mean(others), starts) / np.diff([*starts, size])
        worst = np.maximum.reduceat(digits.max(others), starts)
        axes.append(AxisErrors(starts.step, _digits(worst), _digits(np.ceil(10 * shares - 1e-9))))
    errors = apart[wrong]
    largest = float(f"{errors[np.isfinite(errors)].max(initial=0):.3g}")
    found = ErrorMap(
        digits.shape, tuple(axes), largest=largest, is_finite=bool(np.isfinite(errors).all())
    )
    if not (plane := _plane_of(digits.shape)):
        return found
    image = digits.max(tuple(axis for axis in range(digits.ndim) if axis not in plane))
    for axis in (0, 1):
        image = np.maximum.reduceat(image, _starts(image.shape[axis], _MAX_PATCHES), axis)
    return replace(found, plane=plane, rows=tuple(map(_digits, image)))


def _plane_of(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The two image axes: the last two, or the two before a last axis that looks like channels."""
    rank = len(shape)
    is_channels_last = rank >= 3 and shape[-1] <= _MAX_COLOURS < min(shape[-3:-1])
    plane = (rank - 3, rank - 2) if is_channels_last else (rank - 2, rank - 1)
    return plane if rank >= 2 and min(shape[axis] for axis in plane) >= _MIN_SIDE else ()


def _starts(size: int, most: int) -> range:
    return range(0, size, -(-size // most))


def _digits(values: Tensor) -> str:
    return "".join(f"{int(value):x}" for value in values)
