"""Generates input values that are valid for their use."""

import hashlib
from typing import Literal

import ml_dtypes
import numpy as np
from msgspec.structs import replace

from tvm_harness.core.model import InputInfo
from tvm_harness.core.record import Record
from tvm_harness.wire.tensors import Tensor, dtype_named


class Use(Record, frozen=True):
    """The constraints that the graph puts on an input. The range includes both ends."""

    low: float
    high: float
    # For an index into several axes: the extent of each, by position in the last axis.
    extents: tuple[int, ...] = ()
    # Scattering to the same index twice has no defined result.
    distinct: bool = False
    # A decoder's mask must not hide its newest token. Positions count up from `start`.
    role: Literal["", "mask", "decoder mask", "positions"] = ""
    start: int = 0

    @property
    def is_mask(self) -> bool:
        return self.role.endswith("mask")


class InputVariation(Record, frozen=True):
    """How an extra input set differs from the first."""

    name: str
    # The largest magnitude, if not the usual one, and the sign of the values, if they share one.
    peak: float | None = None
    sign: int = 0
    # Whether a boolean input is inverted, or generated again. Otherwise it is unchanged.
    flips: bool = False
    tosses: bool = False

    def of_usual_size(self) -> "InputVariation":
        return replace(self, peak=None, sign=0)


def generate(
    info: InputInfo, shape: tuple[int, ...], use: Use | None, model: str, seed: int
) -> Tensor:
    """The values depend on the seed, the model's name and the input's name alone."""
    random, dtype = _generator(info, model, seed), dtype_named(info.dtype)
    is_whole = "int" in dtype.name
    values: object
    if dtype.kind == "O":
        values = np.char.add("word", random.integers(0, 10, shape).astype(str))
    elif use is not None and use.is_mask:
        values = _mask(shape, use.role == "decoder mask")
    elif use is not None and use.role == "positions":
        values = np.broadcast_to((use.start + np.arange(shape[-1])) % (use.high + 1), shape).copy()
    elif use is not None and dtype.kind != "b":
        values = (
            _indices(random, shape, use) if is_whole else random.uniform(use.low, use.high, shape)
        )
    elif dtype.kind == "b":
        values = random.random(shape) < 0.5
    elif is_whole:
        low, high = {"uint8": (0, 255), "int8": (-128, 127)}.get(dtype.name, (1, 7))
        values = random.integers(low, high, shape, endpoint=True)
    else:
        values = random.standard_normal(shape, dtype=np.float32)
    return np.asarray(values).astype(dtype, copy=False)


def vary(
    info: InputInfo, first: Tensor, use: Use | None, style: InputVariation, model: str, seed: int
) -> Tensor:
    """Valid values that differ from `first`, the result of `generate`."""
    model, shape, dtype = f"{model}\0{style.name}", first.shape, first.dtype
    if use is not None and use.is_mask:
        return np.ones_like(first) if style.flips else first
    if use is not None and use.role == "positions":
        use = Use(use.low, use.high)  # any position is valid, and the others should be tried too
    if dtype.kind == "b" and not style.tosses:
        return np.asarray(first ^ style.flips)
    values, random = generate(info, shape, use, model, seed), _generator(info, f"{model}\0", seed)
    is_whole = "int" in dtype.name
    if dtype.kind in "bOc" or not values.size or (use and (use.extents or use.distinct)):
        return values
    if use is not None:
        ends = (np.ceil(use.low), np.floor(use.high)) if is_whole else (use.low, use.high)
        is_stretched = style.peak is not None and ends[0] <= ends[1]
        return _with_ends(random, values, *ends) if is_stretched else values
    numbers = values.astype(np.float64)
    if style.flips and values.size == 1 and not is_whole:
        numbers = np.copysign(numbers, -first.astype(np.float64))
    if style.peak is not None:
        # Log-uniform magnitudes, from a hundredth of the peak up to the peak.
        numbers = style.peak * 10 ** random.uniform(-2, 0, shape) * random.choice((-1, 1), shape)
        numbers = _with_ends(random, np.asarray(numbers), -style.peak, style.peak)
    numbers = style.sign * np.abs(numbers) if style.sign else numbers
    limits = ml_dtypes.iinfo(dtype) if is_whole else ml_dtypes.finfo(dtype)
    numbers = np.abs(numbers) if limits.min >= 0 else numbers
    return np.asarray(np.clip(numbers, float(limits.min), float(limits.max))).astype(dtype)


def _generator(info: InputInfo, model: str, seed: int) -> np.random.Generator:
    digest = hashlib.sha256(f"{seed}\0{model}\0{info.name}".encode()).digest()
    return np.random.default_rng(int.from_bytes(digest[:16]))


def _with_ends(random: np.random.Generator, values: Tensor, low: float, high: float) -> Tensor:
    places = random.choice(values.size, min(values.size, 2), replace=False)
    values.flat[places] = (high, low)[: places.size]
    return values


def _indices(random: np.random.Generator, shape: tuple[int, ...], use: Use) -> Tensor:
    low, high = int(np.ceil(use.low)), int(np.floor(use.high))
    rows = shape[:-1] if use.extents else shape
    count, choices = int(np.prod(rows)), max(high - low + 1, 1)
    if use.distinct:
        flat = np.resize(random.choice(choices, min(count, choices), replace=False), rows) + low
    else:
        flat = random.integers(low, max(high, low), rows, endpoint=True)
    return np.stack(np.unravel_index(flat, use.extents), axis=-1) if use.extents else flat


def _mask(shape: tuple[int, ...], keeps_last: bool) -> Tensor:
    """Ones, except for a quarter of each row: its end, or else what follows its first element."""
    mask = np.ones(shape)
    padding = max(shape[-1] // 4, int(shape[-1] > 2))
    start = 1 if keeps_last else shape[-1] - padding
    mask[..., start : start + padding] = 0
    return mask
