"""Stores named values of any ONNX type in a `.npz` file that plain numpy can read."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator, Mapping
from typing import IO, Any

import numpy as np

from tvm_harness.wire.tensors import Tensor, Value

# `NAME[]` holds the length of a sequence, whose items are `NAME[0]` and so on; or -1 for no value.
_LENGTH = "[]"


def write_archive(file: IO[bytes], values: Mapping[str, Value]) -> None:
    """A type that numpy cannot store, such as bfloat16, is stored in one that holds it exactly."""
    # Not np.savez, which cannot take a tensor called "file".
    with zipfile.ZipFile(file, "w") as archive:
        for name, tensor in _flattened(values):
            stored = tensor.astype(np.float32) if _is_foreign(tensor) else tensor
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, stored.astype(str) if stored.dtype.kind == "O" else stored)


def foreign_dtypes(values: Mapping[str, Value]) -> dict[str, str]:
    """The real type of each entry that `write_archive` stores in another one."""
    return {name: t.dtype.name for name, t in _flattened(values) if _is_foreign(t)}


def _is_foreign(tensor: Tensor) -> bool:
    return tensor.dtype.isbuiltin == 2  # a type from ml_dtypes


def _flattened(values: Mapping[str, Value]) -> Iterator[tuple[str, Tensor]]:
    for name, value in values.items():
        if isinstance(value, np.ndarray):
            yield name, value
        else:
            yield name + _LENGTH, np.array(-1 if value is None else len(value))
            yield from _flattened({f"{name}[{n}]": item for n, item in enumerate(value or ())})


def values_in(archive: Mapping[str, Any]) -> dict[str, Value]:
    """Convert the result of `numpy.load` back to values."""
    values = dict(archive)
    for marker in sorted((name for name in values if name.endswith(_LENGTH)), key=len)[::-1]:
        name, length = marker.removesuffix(_LENGTH), int(values.pop(marker))
        values[name] = None if length < 0 else [values.pop(f"{name}[{n}]") for n in range(length)]
    return values
