"""Reads and writes tensor files: a length, a JSON tree, then each tensor's bytes."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

Tensor: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
# A list is an ONNX sequence and None an empty optional.
Value: TypeAlias = "Tensor | list[Value] | None"


def dtype_named(name: str) -> np.dtype[Any]:
    try:
        return np.dtype(name)
    except TypeError:
        import ml_dtypes

        dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
        return dtype


def write(path: str | Path, values: list[Value]) -> None:
    blobs: list[Tensor] = []

    def describe(value: Value) -> Any:
        if value is None:
            return None
        if isinstance(value, list):
            return [describe(item) for item in value]
        if value.dtype.kind in "OUS":
            texts = [item.decode() if isinstance(item, bytes) else str(item) for item in value.flat]
            return {"shape": value.shape, "strings": texts}
        blobs.append(np.ascontiguousarray(value))
        return {"shape": value.shape, "dtype": value.dtype.name}

    header = json.dumps(describe(values)).encode()
    with Path(path).open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for blob in blobs:
            file.write(blob.reshape(-1).view(np.uint8).data)


def read(path: str | Path) -> list[Value]:
    with Path(path).open("rb") as file:

        def load(node: Any) -> Value:
            if node is None:
                return None
            if isinstance(node, list):
                return [load(item) for item in node]
            if "strings" in node:
                return np.array(node["strings"], dtype=object).reshape(node["shape"])
            dtype = dtype_named(node["dtype"])
            data = np.fromfile(file, np.uint8, math.prod(node["shape"]) * dtype.itemsize)
            return data.view(dtype).reshape(node["shape"])

        return [
            load(node) for node in json.loads(file.read(int.from_bytes(file.read(8), "little")))
        ]


def is_packed(value: Value) -> bool:
    """Whether its elements are smaller than a byte. Each library packs those differently."""
    return isinstance(value, np.ndarray) and is_packed_type(value.dtype.name)


def is_packed_type(name: str) -> bool:
    return name in ("int2", "uint2", "int4", "uint4") or name.startswith(("float4_", "float6_"))
