"""Detects reference outputs that a wrong build would probably match too."""

import numpy as np

from tvm_harness.compare.rules import widened
from tvm_harness.wire.tensors import Value

_EDGE, _SATURATED_SHARE, _MIN_ELEMENTS = 1e-3, 0.999, 8


def weakness(reference: Value) -> str | None:
    if (
        not isinstance(reference, np.ndarray)
        or reference.dtype.kind in "OUSc"
        or not reference.size
    ):
        return None
    values = widened(reference).ravel()
    if not np.isfinite(values).any():
        return "all NaN" if np.isnan(values).all() else "nowhere finite"
    is_float = "float" in reference.dtype.name
    if values.size >= (2 if is_float else _MIN_ELEMENTS) and (values == values[0]).all():
        return f"constant ({reference.flat[0]})"
    if is_float and values.size >= _MIN_ELEMENTS and np.abs(values).max() <= 1:
        at_one = np.abs(values) >= 1 - _EDGE
        # Small values of both signs are not saturated, and the tolerance scales down with them.
        at_zero = (values >= 0) & (values <= _EDGE) & bool(values.min() >= 0)
        if (at_one | at_zero).mean() >= _SATURATED_SHARE:
            return f"saturated (from {values.min():.2g} to {values.max():.2g})"
    return None
