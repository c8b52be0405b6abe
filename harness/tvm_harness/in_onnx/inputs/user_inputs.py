"""Reads the input values that a user supplies."""

import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from tvm_harness.core.errors import UsageError
from tvm_harness.core.model import InputInfo, ModelSpec
from tvm_harness.store.files import read_text, shown
from tvm_harness.store.input_sets import input_set_paths, named_files
from tvm_harness.wire.archives import values_in
from tvm_harness.wire.tensors import Value, dtype_named
from tvm_harness.wire.words import nearest, plural

# For each supplied input: its value, and the file that it came from.
Given = dict[str, tuple[Value, str]]
_UNREADABLE = (OSError, ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile, DecodeError)


def read_given(spec: ModelSpec, inputs: Sequence[InputInfo]) -> list[Given]:
    """One entry for each input set, and an empty one if the model has no input file."""
    by_name = {info.name: info for info in inputs}
    ruled: Given = {}
    for name, path in named_files(spec).items():
        ruled |= _checked({name: _one_value(path, name)}, by_name, path)
    for name, rule in spec.manifest.inputs.items():
        if rule.values is not None:
            value = rule.values
            if rule.shape is not None and not isinstance(value, list):
                value = np.full(rule.shape, value).tolist()
            ruled |= _checked({name: value}, by_name, spec.path)
    sets = [_checked(_read(path, inputs), by_name, path) for path in input_set_paths(spec)]
    return [given | ruled for given in sets or [{}]]


def names_given(spec: ModelSpec) -> set[str]:
    """The names of all the inputs for which the manifest or a file has values."""
    names = set(spec.manifest.inputs)
    for path in input_set_paths(spec):
        if path.is_dir():
            names.update(_read_proto(p, onnx.TensorProto).name for p in path.glob("input_*.pb"))
        elif isinstance(content := _read(path, []), dict):
            names.update(content)
    return names


def read_stored_outputs(folder: Path, model: onnx.ModelProto) -> dict[str, tuple[Value, Path]]:
    """The outputs in a `test_data_set_N` folder, by name, each with its file."""
    outputs, stored = model.graph.output, dict[str, tuple[Value, Path]]()
    for index, path in _numbered(folder, "output", len(outputs)).items():
        name, value = _read_value(path, outputs[index].type.HasField("sequence_type"))
        is_known = any(output.name == name for output in outputs)
        stored[name if is_known else outputs[index].name] = (value, path)
    return stored


def _one_value(path: Path, name: str) -> Any:
    content = _read(path, [])
    if not isinstance(content, dict):
        return content
    if name not in content and len(content) != 1:
        raise UsageError(f"{shown(path)}: it has no input {name!r}; {nearest(name, content)}")
    return content.get(name, next(iter(content.values())))


def _read(path: Path, inputs: Sequence[InputInfo]) -> Any:
    try:
        if path.is_dir():
            return _read_test_data(path, inputs)
        if path.suffix.lower() == ".json":
            return json.loads(read_text(path))
        if path.suffix.lower() == ".pb":
            return onnx.numpy_helper.to_array(onnx.load_tensor(path))
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {inputs[0].name: loaded} if len(inputs) == 1 else loaded
        return values_in(loaded)
    except _UNREADABLE as error:
        cause = "it is not a .npy, .npz, .json or .pb file" if "pickle" in str(error) else error
        raise UsageError(f"{shown(path)}: cannot be read: {cause}") from None


def _read_test_data(folder: Path, inputs: Sequence[InputInfo]) -> dict[str, Any]:
    names, values = [info.name for info in inputs], dict[str, Any]()
    for index, path in _numbered(folder, "input", len(inputs)).items():
        name, value = _read_value(path, inputs[index].kind == "sequence")
        values[name if name in names else names[index]] = value
    if inputs and not values:
        raise UsageError(f"{shown(folder)}: it holds no input_0.pb")
    return values


def _numbered(folder: Path, what: str, count: int) -> dict[int, Path]:
    expected = {f"{what}_{index}.pb": index for index in range(count)}
    paths = sorted(folder.glob(f"{what}_*.pb"))
    for path in paths:
        if path.name not in expected:
            raise UsageError(f"{shown(path)}: the model has only {plural(count, what)}")
    return {expected[path.name]: path for path in paths}


def _read_value(path: Path, is_sequence: bool) -> tuple[str, Value]:
    proto = _read_proto(path, onnx.SequenceProto if is_sequence else onnx.TensorProto)
    try:
        convert: Any = onnx.numpy_helper.to_list if is_sequence else onnx.numpy_helper.to_array
        return proto.name, convert(proto)
    except _UNREADABLE as error:
        raise UsageError(f"{shown(path)}: cannot be read: {error}") from None


def _read_proto(path: Path, kind: Any) -> Any:
    try:
        return kind.FromString(path.read_bytes())
    except _UNREADABLE as error:
        raise UsageError(f"{shown(path)}: cannot be read: {error}") from None


def _checked(values: Any, inputs: dict[str, InputInfo], path: Path) -> Given:
    if not isinstance(values, dict):
        raise UsageError(f"{shown(path)}: it must map each input's name to its values")
    given: Given = {}
    for name, value in values.items():
        if name not in inputs:
            raise UsageError(
                f"{shown(path)}: the model has no input {name!r}; {nearest(name, inputs)}"
            )
        try:
            given[name] = (_converted(value, inputs[name]), shown(path))
        except (ValueError, TypeError, OverflowError) as error:
            cause = "its rows differ in length" if "inhomogeneous" in str(error) else error
            raise UsageError(f"{shown(path)}: input {name!r}: {cause}") from None
    return given


def _converted(value: Any, info: InputInfo) -> Value:
    if info.kind == "sequence":
        return [_converted(item, InputInfo(info.name, info.dtype, None)) for item in value]
    if value is None and info.kind == "optional":
        return None
    array, dtype = np.asarray(value), dtype_named(info.dtype)
    if array.dtype.kind in "OUS" and dtype.kind != "O":
        raise ValueError(f"the model takes {dtype.name}, and these are not all numbers")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    if dtype.kind in "iub" and not np.array_equal(converted, array):
        raise ValueError(f"the model takes {dtype.name}, which cannot hold these values")
    return converted
