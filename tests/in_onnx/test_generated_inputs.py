"""Generated inputs suit the way in which the model uses them."""

import numpy as np
import onnx
import pytest

from tests.helpers.models import parse
from tvm_harness.wire import tensors

TO_A_BIAS = """g (TYPE[1,8] keep, float[1,8] x) => (float[1,8] y)
    <float one = {1}, float low = {-1e4}>
    { f = Cast<to = 1>(keep) d = Sub(one, f) bias = Mul(d, low) s = Add(x, bias) y = Softmax(s) }"""


def first_inputs(lab):
    return tensors.read(lab.prepared().input_sets[0].inputs)


@pytest.mark.parametrize(
    "body",
    [
        "y = Sqrt(x)",
        "y = Log(x)",
        "y = Acos(x)",
        "y = Acosh(x)",
        "y = Pow(x, half)",
        "n = Neg(x) y = Sqrt(n)",
        "d = Sub(x, half) t = Transpose(d) y = Log(t)",
        "a = Asin(x) y = Sqrt(a)",
    ],
)
def test_every_input_set_stays_in_the_domain(lab, body):
    lab.model("m", f"g (float[6,6] x) => (float[6,6] y) <float half = {{0.5}}> {{ {body} }}")
    outputs = [tensors.read(each.expected)[0] for each in lab.prepared().input_sets]
    assert len(outputs) == 3
    assert np.isfinite(outputs).all()


def test_an_input_that_needs_no_change_keeps_both_signs(lab):
    graph = """g (float[64] x, float[64] w) => (float[64] y)
        { a = Abs(x) r = Sqrt(a) s = Sqrt(w) y = Add(r, s) }"""
    lab.model("m", graph)
    x, w = first_inputs(lab)
    assert x.min() < 0 < w.min()


def test_a_root_before_a_maximum_passes_with_nothing_unchecked(lab):
    lab.misjudged("root_then_max")
    result = lab.run()
    assert result.outcome == "pass"
    assert result.unchecked == ()


@pytest.mark.parametrize("dtype", ["float", "int64"])
def test_a_mask_is_recognised_by_its_use(lab, dtype):
    lab.model("m", TO_A_BIAS.replace("TYPE", dtype))
    assert first_inputs(lab)[0].tolist() == [[1, 1, 1, 1, 1, 1, 0, 0]]


def test_an_image_is_no_mask_whatever_its_name(lab):
    lab.model(
        "m", "g (float[3,8] masked_image) => (float[3,8] y) {y = Mul(masked_image, masked_image)}"
    )
    lab.plant(masked_image="R.add(x, c(0))")
    assert lab.run(levels="planted").outcome == "wrong-values"


def test_a_decoder_gets_consecutive_positions_and_sees_its_newest_token(lab):
    model = parse("""g (int64[1,3] a, int64[1,3] b, int64[1,8] mask) => (float[1,3,2] y, float m) {
        t = Gather(words, a) p = Gather(places, b) y = Add(t, p)
        f = Cast<to = 1>(mask) m = ReduceSum<keepdims = 0>(f) }""")
    for name, rows in (("words", 100), ("places", 32)):
        table = onnx.numpy_helper.from_array(np.ones((rows, 2), np.float32), name)
        model.graph.initializer.append(table)
    lab.model("m", model)
    _, positions, mask = first_inputs(lab)
    assert positions.tolist() == [[5, 6, 7]]
    assert mask.tolist() == [[1, 0, 0, 1, 1, 1, 1, 1]]


def test_a_rate_that_divides_a_length_stays_near_one(lab):
    graph = """g (float speed) => (float[?] y) <float zero = {0}, float one = {1}, float n = {50}>
        { length = Div(n, speed) y = Range(zero, length, one) }"""
    lab.model("m", graph)
    speeds = [tensors.read(each.inputs)[0] for each in lab.prepared().input_sets]
    assert 0.5 <= min(speeds) < max(speeds) <= 2


RUNAWAYS = {
    "memory": """n = Mul(over, huge) i = Cast<to = 7>(n) s = Unsqueeze(i, axes)
        c = ConstantOfShape(s) y = ReduceSum<keepdims = 0>(c)""",
    "tensors": """n = Mul(over, large) i = Cast<to = 7>(n) s = Unsqueeze(i, axes)
        c = ConstantOfShape(s) y = ReduceSum<keepdims = 0>(c)""",
    "time": """n = Mul(over, huge) i = Cast<to = 7>(n)
        y = Loop(i, , x) <body = b (int64 k, bool go, float v) => (bool on, float w)
        { on = Identity(go) w = Neg(v) }>""",
}


@pytest.mark.parametrize("resource", RUNAWAYS)
def test_an_input_set_on_which_the_reference_runs_away_is_stopped_and_named(lab, resource):
    constants = "<float huge = {2e7}, float large = {8e5}, float edge = {99}, int64[1] axes = {0}>"
    over = "d = Sub(x, edge) r = Relu(d) over = Mul(r, edge)"
    graph = f"g (float x) => (float y) {constants} {{ {over} {RUNAWAYS[resource]} }}"
    lab.model("m", graph, "[inputs.x]\nrange = [0, 100]\n")
    lab.settings("input-sets-budget = 1")
    model = lab.prepared()
    assert [each.name for each in model.input_sets] == ["", "other values"]
    assert "large values: the reference runs away" in model.unchecked[0].reason


@pytest.mark.parametrize(("dtype", "ends"), [("float", "[0, inf]"), ("int64", "[0, 1e30]")])
def test_a_range_that_cannot_be_sampled_is_a_bad_input(lab, dtype, ends):
    lab.model(
        "m", f"g ({dtype}[4] x) => ({dtype}[4] y) {{ y = Abs(x) }}", f"inputs.x.range = {ends}"
    )
    result = lab.run(update_expectations=True)
    assert result.outcome == "bad-input"
    assert "m.toml" in result.failure.message
