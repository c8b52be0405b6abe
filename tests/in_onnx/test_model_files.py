"""Files as people really have them: a broken one gets a clear error, and an odd one works."""

import zipfile

import numpy as np
import onnx
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

from tests.helpers.models import RELU, parse
from tvm_harness.wire import tensors

WHOLE = parse(RELU).SerializeToString()


def with_weights():
    model = parse("g (float[2,300] x) => (float[2,300] y) { y = Add(x, w) }")
    weights = np.arange(300, dtype=np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return model


def save_external(lab):
    path = lab.root / "models" / "m.onnx"
    onnx.save(with_weights(), path, save_as_external_data=True, location="m.data")
    return path.with_name("m.data")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.onnx", b"", "empty"),
        ("m.onnx", WHOLE[:30], "truncated"),
        ("m.onnx", WHOLE[:-6], "truncated"),
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"),
        ("m.onnx", b"<!DOCTYPE html><html>", "a web page"),
        ("m.onnxtxt", b"<ir_version: 10> g (float[2] x", "not valid ONNX text"),
        ("m.toml", b"[sorce]", "unknown key 'sorce'; did you mean 'source'?"),
        ("m.toml", b"[inputs.x]\nshpe = [1]", "did you mean 'shape'?"),
        (
            "m.toml",
            b"[[comparators]]\nkind = 'top-k'\noutput = ['y']",
            "in `comparators[0]`; did you",
        ),
        ("m.toml", b"<<<<<<< HEAD\r\ntags = []\r\n=======\r\n>>>>>>> b\r\n", "merge-conflict"),
        ("m.toml", b"licence = '\xe9'", "not UTF-8"),
        ("m.onnxtxt", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("m.toml", b"tags = 3", "tags"),
        ("m.toml", b"tags = [", "not valid TOML"),
        ("m.toml", b"format = 4", "newer"),
        ("m.toml", b"", "no [source]"),
        ("m.toml", b"source.file = 'gone.onnx'", "no such file"),
    ],
)
def test_a_bad_file_is_named_and_the_others_run(lab, name, content, cause):
    lab.write(f"models/{name}", content)
    lab.model("other")
    bad, other = lab.run_all()
    assert bad.outcome == "bad-input"
    assert bad.status == "error"
    assert other.outcome == "pass"
    assert f"models/{name}" in bad.failure.message
    assert cause in bad.failure.message


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.inputs.json", '{"x": [1, 2, 3]}', "input 'x' is [3], and the model takes [2,3]"),
        ("m.inputs.json", '{"X": []}', "did you mean 'x'?"),
        ("m.inputs.json", '{"x": [[1, 2, 3], [4]]}', "rows differ"),
        ("m.inputs.json", '{"x": [[1, 2, null], [4, 5, 6]]}', "not all numbers"),
        ("m.inputs.json", "{", "cannot be read"),
        ("m.inputs.npz", "text", "cannot be read"),
        ("m.toml", "outputs.yy.tolerance = 1", "no output 'yy'; did you mean 'y'?"),
        ("m.toml", "suites = ['acuracy']", "no suite 'acuracy'; did you mean 'accuracy'?"),
        ("m.toml", "inputs.x.shape = [2, 4]", "the model takes [2,3]"),
        ("m.toml", f"source.sha256 = '{'0' * 64}'", "sha256"),
    ],
)
def test_a_bad_file_beside_a_model(lab, name, content, cause):
    lab.model("m")
    lab.write(f"models/{name}", content)
    result = lab.run()
    assert result.outcome == "bad-input"
    assert f"models/{name}" in result.failure.message
    assert cause in result.failure.message


def test_external_data_is_used_watched_and_missed(lab):
    data = save_external(lab)
    assert lab.run().outcome == "pass"
    assert lab.run(prepare="fold").outcome == "pass"
    data.write_bytes(np.ones(300, np.float32).tobytes())
    changed = lab.run()
    assert changed.outcome == "pass"
    assert not changed.build.cached
    data.write_bytes(b"short")
    assert "truncated" in lab.run().failure.message
    data.unlink()
    assert "'m.data' is missing" in lab.run().failure.message


def test_odd_spellings(lab):
    lab.write("models/my modèle 模型.ONNX", WHOLE)
    lab.write("models/my modèle 模型.toml", b"\xef\xbb\xbftags = ['odd']\r\nlicence = 'MIT'\r\n")
    result = lab.run("odd")
    assert result.model == "my modèle 模型"
    assert result.outcome == "pass"
    assert "'my modèle 模型'" in result.repeat


def test_initializers_listed_as_inputs(lab):
    model = with_weights()
    model.graph.input.insert(0, onnx.helper.make_tensor_value_info("w", 1, [300]))
    lab.model("m", model)
    assert lab.run().outcome == lab.run(prepare="fold").outcome == "pass"


def test_versions_newer_than_onnxruntime_takes(lab):
    model = parse(RELU)
    model.ir_version, model.opset_import[0].version = 99, onnx.defs.onnx_opset_version()
    lab.model("m", model)
    assert lab.run().outcome == "pass"


def test_every_test_data_set_is_run(lab):
    lab.with_input_sets([1, np.inf], [0, 1, -np.inf], [-np.inf, 2])
    result = lab.run()
    last_lines = [f.message.splitlines()[-1] for f in (result.failure, *result.further_failures)]
    assert last_lines == [f"with the inputs of test_data_set_{index}" for index in (1, 2)]


def test_a_given_value_overrides_a_default(lab):
    lab.odd("default_overridden")
    sets = lab.prepared().input_sets
    assert len(sets) > 1
    for each in sets:
        x, y = tensors.read(each.inputs)[0], tensors.read(each.expected)[0]
        assert np.array_equal(y, x * np.float32([2, 3, 4]))
    assert lab.run().outcome == lab.run(prepare="fold").outcome == "pass"


def test_nodes_out_of_order_are_sorted(lab):
    lab.odd("unsorted_nodes")
    result = lab.run()
    assert result.outcome == "pass"
    assert any("nodes were sorted" in note for note in result.notes)


def test_what_onnxruntimes_float16_converter_writes_passes(lab):
    model = convert_float_to_float16(with_weights(), keep_io_types=True)
    assert model.graph.node[0].op_type == "Add"
    onnx.save(model, lab.root / "models/m.onnx", save_as_external_data=True, size_threshold=0)
    assert lab.run().outcome == lab.run(prepare="fold").outcome == "pass"


def test_nodes_in_a_branch_and_those_that_it_reads_are_sorted(lab):
    lab.model(
        "m",
        """g (float[3] x, bool c) => (float[3] y) {
        y = If<then_branch = t () => (float[3] p) { p = Neg(q) q = Tanh(a) },
               else_branch = e () => (float[3] r) { r = Abs(a) }>(c)
        a = Sin(x) }""",
    )
    assert lab.run().outcome == "pass"


def test_a_cycle_is_the_models_fault(lab):
    lab.model("m", "g (float[3] x) => (float[3] y) { y = Add(x, a) a = Neg(y) }")
    result = lab.run()
    assert result.outcome == "bad-input"
    assert "depends on its own result" in result.failure.message


def test_every_input_file_beside_a_model_is_used_or_rejected_by_name(lab):
    lab.model("m", "g (float[4] x) => (float[4] y) { y = Sigmoid(x) }")
    np.savez(lab.root / "models/m.inputs.npz", x=np.arange(4.0))
    np.save(lab.root / "models/m.inputs.npy", np.zeros(4))
    lab.write("models/m.inputs.json", '{"x": [NaN, NaN, NaN, NaN]}')
    lab.store("test_data_set_0", input_0=np.float32([1, 2, 3, 4]))
    names = [each.name for each in lab.prepared().input_sets]
    assert names == ["m.inputs.npz", "m.inputs.json", "m.inputs.npy", "test_data_set_0"]
    assert len(lab.run().warnings) == 2
    csv = lab.write("models/m.inputs.csv", "1,2,3,4")
    assert lab.run().failure.message.startswith("models/m.inputs.csv: ")
    csv.unlink()
    lab.model("other")
    assert "test_data_set_0: it could belong to m or other" in lab.run("m").failure.message


def test_a_pytorch_file_gets_advice(lab):
    with zipfile.ZipFile(lab.root / "net.pt2", "w") as archive:
        archive.writestr("archive_format", "pt2")
    assert "export it with torch.onnx.export" in lab.run("net.pt2").failure.message


def test_external_data_whose_name_begins_with_dots(lab):
    model = parse("g (float[300] x) => (float[300] y) { y = Add(x, w) }")
    weights = model.graph.initializer.add(name="w", dims=[300], data_type=1, data_location=1)
    weights.external_data.add(key="location", value="..w.bin")
    lab.write("models/..w.bin", np.arange(300, dtype="f").tobytes())
    lab.model("m", model)
    assert lab.run().outcome == "pass"
