"""The shape and size suites."""

import numpy as np
import pytest

from tests.helpers.models import DYNAMIC, ROOT


def test_the_shape_suite_looks_at_every_set(lab):
    """TVM infers the maximum number of boxes instead of the number that are kept."""
    graph = """g (float[1,2,4] boxes, float[1,1,2] scores) => (int64[?,3] y)
        <int64[1] most = {2}, float[1] overlap = {0.5}>
        { y = NonMaxSuppression(boxes, scores, most, overlap) }"""
    lab.model("zoo/model", graph)
    for number, second in enumerate(([2, 2, 3, 3], [0, 0, 1, 1])):
        boxes, scores = np.float32([[[0, 0, 1, 1], second]]), np.float32([[[0.9, 0.8]]])
        lab.store(f"zoo/test_data_set_{number}", input_0=boxes, input_1=scores)
    result = lab.run(suite="shapes")
    assert result.outcome == "wrong-shape"
    assert "test_data_set_1" in result.failure.message


ZOO = ROOT / "models"


def shapes(lab, *arguments, **options):
    return lab.run(*arguments, suite="shapes", **options)


def test_the_first_node_that_differs_is_named(lab):
    graph = """g (float[1,1,3,3] x, float[1,2,3,3] w) => (float[1,2,10,8] y)
        { a = Relu(x) up = ConvTranspose<strides=[3,2], output_shape=[10,8]>(a, w) y = Neg(up) }"""
    lab.model("m", graph)
    result = shapes(lab)
    assert result.outcome == "wrong-shape"
    assert result.failure.node == "ConvTranspose 'up'"
    assert "[1,2,9,7], where onnxruntime produces [1,2,10,8]" in result.failure.message
    assert result.tensors_matched == 3
    assert result.tensors == 3


@pytest.mark.parametrize(
    ("function", "outcome", "words"),
    [
        ("wrong_shape", "wrong-shape", "from [2, 3] to [1, 2, 3]"),
        ("wrong_dtype", "wrong-dtype", "from float32 to float64"),
        ("empty_tensor", "wrong-shape", "a tensor of shape [0, 3]"),
        ("ill_formed", "compile-error", "not defined"),
    ],
)
def test_a_pass_that_breaks_the_module(lab, function, outcome, words):
    lab.model("relu")
    lab.settings(bad=function)
    result = shapes(lab, levels="bad")
    assert result.outcome == outcome
    assert result.failure.pass_name == f"planted:{function}"
    assert words in result.failure.message


def test_the_shape_of_a_scalar_is_no_empty_tensor_of_a_pass(lab):
    lab.model("m", "g (float x) => (int64 y) { y = Size(x) }")
    assert shapes(lab).outcome == "pass"


def test_a_broadcast_failure_is_explained_with_no_gpu(lab):
    lab.shipped("spatial_gate")
    result = shapes(lab, levels="blocked", target=["cuda"])
    assert result.failure.pass_name == "ConvertLayout"
    assert result.failure.message.splitlines() == [
        "relax.multiply: Cannot broadcast from 5 to 4",
        "cannot broadcast [1,1,6,6,8] and [1,1,6,6]: dimension 1 of [1,8,6,6] is in blocks of 8, "
        "and in [1,1,6,6] it is 1 and is not",
        "ONNX node: Mul 'y'",
        "lower level that works: O3",
    ]


@pytest.mark.slow
def test_the_saliency_model_meets_the_same_error(lab):
    message = shapes(lab, ZOO / "mobilenetv3_saliency.toml", "blocked").failure.message
    assert "cannot broadcast [1,3,44,44,8] and [1,1,44,44]" in message


@pytest.mark.parametrize("name", ["resnet18", "minilm"])
@pytest.mark.slow
def test_nearly_every_tensor_of_a_trained_model_is_matched(lab, name):
    result = shapes(lab, ZOO / f"{name}.toml")
    if result.outcome == "unavailable":
        pytest.skip(result.failure.message)
    assert result.outcome == "pass"
    assert result.tensors_matched >= 0.95 * result.tensors > 50


def test_sizes_show_where_symbolic_and_bound_builds_differ(lab):
    lab.shipped("dyn_broadcast", "dyn_resize")
    lab.model("sound", DYNAMIC)
    broadcast, resize, sound = lab.run_all(suite="sizes")
    assert "symbolic build compile-error, build for this size pass" in broadcast.failure.message
    assert {"H=3,W=5: both wrong-values", "H=16,W=16: both pass"} <= set(resize.sizes_tried)
    assert "--dim=H=3 --dim=W=5" in resize.shrink
    assert sound.sizes_tried == tuple(f"N={size}: both pass" for size in (1, 3, 13, 16))


def test_the_suite_collects_blocked_and_only_symbolic_models_for_sizes(project):
    project.suite("shapes")
    project.model("fixed")
    project.model("loose", DYNAMIC)
    ids = project.pytest("suites/test_shapes.py", "--collect-only", "-q").stdout.str()
    assert "test_inferred_shapes[fixed-llvm-blocked]" in ids
    assert "sizes[loose-llvm-O3]" in ids
    assert "sizes[fixed" not in ids
