"""Passes values to and from TVM. It needs only TVM's runtime."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
import tvm

from tvm_harness.wire.tensors import Value


def to_tvm(value: Value, device: tvm.runtime.Device) -> Any:
    if isinstance(value, list):
        return tuple(to_tvm(item, device) for item in value)
    return None if value is None else tvm.runtime.tensor(value, device)


def outputs_of(
    result: Any, count: int, read_handle: Callable[[Any], Any] | None = None
) -> list[Value]:
    """Convert the result of `main` to the model's `count` outputs. `read_handle` is for RPC."""

    def to_numpy(value: Any) -> Value:
        if value is None or isinstance(value, np.ndarray):
            return value
        if hasattr(value, "numpy"):
            return np.asarray(value.numpy())
        if type(value).__name__ == "Shape":
            return np.array(list(value), np.int64)
        if isinstance(value, numbers.Number):
            return np.array(value)
        if read_handle is None or isinstance(value, tuple):
            return [to_numpy(item) for item in value]
        return to_numpy(read_handle(value))

    converted = to_numpy(result)
    return converted if count > 1 and isinstance(converted, list) else [converted]
