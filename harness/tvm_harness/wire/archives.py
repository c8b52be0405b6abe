"""Stores named values of any ONNX type in a `.npz` file that plain numpy can read."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from tvm_harness.wire.tensors import Value

# `NAME[]` holds the length of a sequence, whose items are `NAME[0]` and so on; or -1 for no value.
_LENGTH = "[]"


def write_archive(file: IO[bytes], values: Mapping[str, Value]) -> None:
    """A type that numpy cannot store, such as bfloat16, is stored in one that holds it exactly."""
    # Not np.savez, which cannot take a tensor called "file".
    with zipfile.ZipFile(file, "w") as archive:

        def add(name: str, value: Value) -> None:
            if not isinstance(value, np.ndarray):
                add(name + _LENGTH, np.array(-1 if value is None else len(value)))
                for index, item in enumerate(value or ()):
                    add(f"{name}[{index}]", item)
                return
            if value.dtype.kind == "O":
                value = value.astype(str)
            elif value.dtype.isbuiltin == 2:  # a type from ml_dtypes
                value = value.astype(np.float32)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, value)

        for name, value in values.items():
            add(name, value)


def values_in(archive: Mapping[str, Any]) -> dict[str, Value]:
    """Convert the result of `numpy.load` back to values."""
    values = dict(archive)
    for marker in sorted((name for name in values if name.endswith(_LENGTH)), key=len)[::-1]:
        name, length = marker.removesuffix(_LENGTH), int(values.pop(marker))
        values[name] = None if length < 0 else [values.pop(f"{name}[{n}]") for n in range(length)]
    return values
