"""Compares one type that TVM inferred with the real tensor."""

import math
from collections.abc import Sequence

from tvm_harness.wire.jobs import InferredType
from tvm_harness.wire.words import format_shape, plural


def type_fault(guess: InferredType, shape: Sequence[int], dtype: str) -> tuple[str, str] | None:
    """Whether its shape or its dtype is wrong, and how."""
    truth = f"where onnxruntime produces {format_shape(shape)}"
    if guess.count is not None and guess.count != math.prod(shape):
        return "shape", f"{plural(guess.count, 'element')}, {truth},"
    if guess.shape is not None:
        pairs = zip(guess.shape, shape, strict=False)
        if len(guess.shape) != len(shape) or any(a not in (None, b) for a, b in pairs):
            return "shape", f"{format_shape(guess.shape)}, {truth},"
    if guess.dtype not in (None, dtype):
        return "dtype", f"{guess.dtype}, where onnxruntime produces {dtype},"
    return None
