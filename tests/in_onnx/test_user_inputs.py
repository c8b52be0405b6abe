"""The values that a manifest gives, in each form that it can give them."""

import json

import numpy as np
import onnx
import pytest

from tvm_harness.core.errors import UsageError
from tvm_harness.core.model import InputInfo, InputRule, Manifest, ModelSpec
from tvm_harness.in_onnx.inputs.user_inputs import read_given

PAIR = InputInfo("x", "int8", (2,))


def value_of(folder, info=PAIR, **rule):
    spec = ModelSpec("m", folder / "m.toml", "m", Manifest(inputs={"x": InputRule(**rule)}))
    spec.path.write_text("")
    (given,) = read_given(spec, [info])
    return given["x"][0]


def test_one_number_fills_a_shape(tmp_path):
    assert value_of(tmp_path, shape=(2,), values=7).tolist() == [7, 7]


def test_a_protobuf_file(tmp_path):
    onnx.save_tensor(onnx.numpy_helper.from_array(np.int8([1, 2])), tmp_path / "x.pb")
    assert value_of(tmp_path, file="x.pb").tolist() == [1, 2]


@pytest.mark.parametrize("content", [{"x": [1, 2], "z": [3, 4]}, {"only": [1, 2]}])
def test_a_file_of_named_values_gives_the_inputs_own_or_its_only_one(tmp_path, content):
    (tmp_path / "x.json").write_text(json.dumps(content))
    assert value_of(tmp_path, file="x.json").tolist() == [1, 2]


def test_a_file_with_several_values_of_other_names_is_refused(tmp_path):
    (tmp_path / "x.json").write_text('{"a": [1, 2], "b": [3, 4]}')
    with pytest.raises(UsageError, match=r"x\.json: it has no input 'x'"):
        value_of(tmp_path, file="x.json")


def test_a_sequence_keeps_its_items_lengths(tmp_path):
    items = value_of(tmp_path, InputInfo("x", "int8", None, "sequence"), values=[[1], [2, 3]])
    assert [item.tolist() for item in items] == [[1], [2, 3]]


@pytest.mark.parametrize("values", [[1, 300], [1, 0.5]])
def test_values_that_the_type_cannot_hold_are_refused(tmp_path, values):
    with pytest.raises(UsageError, match="int8, which cannot hold these values"):
        value_of(tmp_path, values=values)
