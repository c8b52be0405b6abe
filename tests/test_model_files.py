"""Files as people really have them: the broken get one clear message, and the odd ones work."""

import json

import numpy as np
import onnx
import pytest

from support import DYNAMIC, RELU, parse
from tvm_harness.core.errors import UsageError
from tvm_harness.core.model import InputInfo
from tvm_harness.inputs.sizes import plan_sizes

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
        ("m.toml", b"format = 3", "newer"),
        ("m.toml", b"", "no [source]"),
        ("m.toml", b"source.file = 'gone.onnx'", "no such file"),
    ],
)
def test_a_bad_file_is_named_and_the_others_run(lab, name, content, cause):
    lab.write(f"models/{name}", content)
    lab.model("other")
    bad, other = lab.run_all()
    assert (bad.outcome, bad.status, other.outcome) == ("bad-input", "error", "pass")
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
    assert (changed.outcome, changed.build.cached) == ("pass", False)
    data.write_bytes(b"short")
    assert "truncated" in lab.run().failure.message
    data.unlink()
    assert "'m.data' is missing" in lab.run().failure.message


def test_odd_spellings(lab):
    lab.write("models/my modèle 模型.ONNX", WHOLE)
    lab.write("models/my modèle 模型.toml", b"\xef\xbb\xbftags = ['odd']\r\nlicence = 'MIT'\r\n")
    result = lab.run("odd")
    assert (result.model, result.outcome) == ("my modèle 模型", "pass")
    assert "'my modèle 模型'" in result.repeat


def test_initializers_listed_as_inputs(lab):
    model = with_weights()
    model.graph.input.insert(0, onnx.helper.make_tensor_value_info("w", 1, [300]))
    lab.model("m", model)
    assert lab.run().outcome == lab.run(prepare="fold").outcome == "pass"


@pytest.mark.parametrize("unknown", [{}, {"dim_value": -1}, {"dim_param": "?"}])
def test_unnamed_sizes_are_independent(lab, unknown):
    model = parse("g (float[1,1] x) => (float[?,?] y) { y = Transpose(x) }")
    for dim in model.graph.input[0].type.tensor_type.shape.dim:
        dim.CopyFrom(onnx.TensorShapeProto.Dimension(**unknown))
    lab.model("m", model)
    assert "guessed x_dim0=3, x_dim1=3" in lab.run().notes[0]
    lab.write("models/m.inputs.json", json.dumps({"x": np.arange(10).reshape(2, 5).tolist()}))
    assert lab.run().outcome == "pass"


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


def test_fold_runs_every_input_set_that_fits_and_names_the_others(lab):
    lab.with_input_sets([1, np.inf], [0, 1, 2], [-np.inf, 2])
    result = lab.run(prepare="fold")
    assert "with the inputs of test_data_set_2" in result.failure.message
    assert result.warnings[0].startswith("not run with test_data_set_1: folding binds the shapes")


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("n + 1", 6),
        ("2*n-3", 7),
        ("(n - 1)//2", 2),
        ("past len + n", 9),
        ("n/2", 2),
        ("n ** 2", 3),
        ("n - m", 3),
        ("__import__('os')", 3),
    ],
)
def test_a_size_that_is_arithmetic_on_others(name, size):
    inputs = [InputInfo("x", "float32", ("n", "past len", name))]
    assert plan_sizes(inputs, {}, {"n": 5, "past len": 4}, {}, {}).dims[name] == size


def test_dim_stays_symbolic_and_shape_binds(lab):
    lab.model("m", DYNAMIC)
    plain, sized, bound = lab.run(), lab.run(dim=["N=7"]), lab.run(shape=["x=7,4"])
    assert plain.build.program == sized.build.program != bound.build.program
    assert (sized.id, bound.id) == ("m-llvm-O0-N=7", "m-llvm-O0-x=7x4")
    assert "did you mean 'N'?" in lab.run(dim=["n=7"]).failure.message
    assert "the model takes [N,4]" in lab.run(shape=["x=7,5"]).failure.message


def test_a_size_that_only_some_models_have(lab):
    lab.model("dynamic", DYNAMIC)
    lab.model("fixed")
    assert [(r.outcome, r.sizes) for r in lab.run_all(dim=["N=2"])] == [
        ("pass", "N=2"),
        ("pass", ""),
    ]


def test_a_refused_guess_gives_way_to_sizes_that_work(lab):
    lab.model(
        "m", "g (float[1,1,H,W] x, float[1,1,5,5] w) => (float[1,1,?,?] y) { y = Conv(x, w) }"
    )
    result = lab.run()
    assert (result.outcome, result.notes[0].endswith("--dim=H=6,W=6")) == ("pass", True)
    assert lab.run(shape=["x=1,1,8,9"]).outcome == "pass"


def test_fold_gets_shape_arithmetic_through_the_importer(lab):
    graph = """g (float[N,6] x) => (float[?,?] y) <int64[2] k = {1, 2}, int64[2] m = {2, 1}>
        { s = Shape(x) d = Div(s, k) t = Mul(d, m) y = Reshape(x, t) }"""
    lab.model("m", graph)
    plain, folded = lab.run(), lab.run(prepare="fold")
    assert (plain.outcome, folded.outcome, folded.id) == ("import-error", "pass", "m-llvm-O0-fold")
    assert "--prepare=fold" in plain.failure.hint


def test_an_input_over_the_memory_limit_is_refused_with_its_size(lab):
    lab.model("m", DYNAMIC)
    result = lab.run(dim=["N=4000000000"], memory_limit="8G")
    assert result.outcome == "bad-input"
    assert "59.6 GiB" in result.failure.message


def test_namesakes(lab):
    for folder in "ab":
        lab.write(f"{folder}/model.onnx", WHOLE)
    assert [r.model for r in lab.run_all("a/model.onnx,b")] == ["a/model.onnx", "b/model.onnx"]
    lab.model("one/twin")
    lab.model("two/twin")
    assert "both called 'twin'" in lab.run("twin").failure.message


def test_mistyped_names_get_the_nearest(lab):
    lab.model("resnet18")
    with pytest.raises(UsageError, match="did you mean 'resnet18'"):
        lab.run("resnet81")
    with pytest.raises(UsageError, match="did you mean 'stock'"):
        lab.run(levels="stok")
