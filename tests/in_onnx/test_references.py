"""Which reference is used when onnxruntime cannot run a model, and whose fault that is."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper

from tests.helpers.models import NO_REFERENCE, parse
from tvm_harness.wire import tensors


def test_a_model_that_onnxruntime_cannot_run_is_not_tvms_fault(lab):
    lab.model("m", NO_REFERENCE)
    result = lab.run()
    assert result.outcome == "no-reference"
    assert result.status == "error"


ACOS = "g (double[3] x) => (double[3] y) { y = Acos(x) }"


@pytest.mark.parametrize(
    ("name", "reference", "outcome"),
    [
        ("double_acos", "ONNX's reference evaluator", "pass"),
        # TVM's importer ignores the axis of an old broadcast.
        ("add_opset6", "onnxruntime after ONNX's version converter", "import-error"),
    ],
)
def test_another_reference_is_used_and_is_named(lab, name, reference, outcome):
    lab.odd(name)
    result = lab.run()
    assert result.outcome == outcome
    assert result.reference == reference
    assert f"the reference is {reference}" in result.notes[0]
    assert lab.run(suite="shapes").outcome == outcome


def test_an_old_broadcast_keeps_its_axis(lab):
    lab.odd("add_opset6")
    sets = lab.prepared().input_sets
    assert len(sets) > 1
    for each in sets:
        (x, b), (y,) = tensors.read(each.inputs), tensors.read(each.expected)
        assert np.array_equal(y, x + b[:, None])


def test_another_reference_catches_a_wrong_build(lab):
    lab.model(
        "m", "g (double[1,1,4,4] x, double[1,1,1,1] w) => (double[1,1,4,4] y) {y = Conv(x, w)}"
    )
    lab.write("faults.json", json.dumps({"x": "R.negative(y)"}))
    lab.settings(bad="by_expression")
    assert [result.outcome for result in lab.run_all(levels="0,bad")] == ["pass", "wrong-values"]


def test_a_bfloat16_output_with_no_shape(lab):
    model = parse("g (bfloat16[2,3] a, bfloat16[3,2] b) => (bfloat16[2,2] y) { y = MatMul(a, b) }")
    model.graph.output[0].type.tensor_type.ClearField("shape")
    lab.model("m", model)
    assert lab.run().outcome == "pass"


def test_stored_outputs_are_preferred_to_the_evaluator(lab):
    lab.model("zoo/model", ACOS)
    x = np.array([-0.5, 0, 0.5])
    lab.store("zoo/test_data_set_0", input_0=x, output_0=np.arccos(x))
    assert lab.run().outcome == "pass"
    assert lab.run().reference == "the stored outputs"
    lab.store("zoo/test_data_set_0", output_0=np.arcsin(x))
    assert lab.run().outcome == "wrong-values"


def test_stored_outputs_are_checked_and_a_clash_is_named(lab):
    lab.model("zoo/model")
    x = np.float32([[1, -2, 3], [-4, 5, 6]])
    lab.store("zoo/test_data_set_0", input_0=x, output_0=np.maximum(x, 0) * np.float32(1.0005))
    assert lab.run().outcome == "pass"
    lab.store("zoo/test_data_set_1", input_0=x, output_0=x)
    clash = lab.run()
    assert clash.outcome == "bad-input"
    assert "test_data_set_1/output_0.pb: onnxruntime does not give these" in clash.failure.message
    lab.write("models/zoo/model.toml", "inputs.x.values = [[1, 2, 3], [4, 5, 6]]")
    assert "the outputs in test_data_set_0 are not checked" in lab.run().warnings[0]
    lab.store("zoo/test_data_set_0", output_1=x)
    assert "output_1.pb: the model has only 1 output" in lab.run().failure.message


@pytest.mark.parametrize(
    ("graph", "name", "content"),
    [
        (
            "g (float[N,4] x) => (float[2,4] y) <int64[2] s = {2,4}> { y = Reshape(x, s) }",
            "m.toml",
            "inputs.x.shape = [5, 4]",
        ),
        (
            "g (float[4] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }",
            "m.inputs.json",
            '{"i": [9]}',
        ),
    ],
)
def test_inputs_that_the_model_rejects_are_the_users_mistake(lab, graph, name, content):
    lab.model("m", graph)
    lab.write(f"models/{name}", content)
    result = lab.run()
    assert result.outcome == "bad-input"
    assert f"models/{name}: onnxruntime rejects these inputs" in result.failure.message


def test_a_reference_that_needs_too_much_memory_is_the_machines_fault(lab):
    graph = """g (float[1] x) => (float y) <int64[2] s = {20000, 20000}>
        { e = Expand(x, s) t = Tanh(e) y = ReduceSum<keepdims=0>(t) }"""
    lab.model("big", graph)
    result = lab.run(memory_limit="600M")
    assert result.outcome == "device-error"
    assert "--memory-limit" in result.failure.message


def test_a_map_as_an_output_is_no_fault_of_onnxruntimes(lab):
    model = parse("g (float[2,3] x) => (float[2,3] y) { p = Softmax(x) }")
    zip_map = helper.make_node(
        "ZipMap", ["p"], ["y"], domain="ai.onnx.ml", classlabels_int64s=[0, 1, 2]
    )
    model.graph.node.append(zip_map)
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    scores = helper.make_map_type_proto(
        onnx.TensorProto.INT64, helper.make_tensor_type_proto(1, [])
    )
    model.graph.output[0].type.CopyFrom(helper.make_sequence_type_proto(scores))
    lab.model("classifier", model)
    result = lab.run()
    assert result.outcome == "import-error"
    assert "ZipMap" in result.failure.message
