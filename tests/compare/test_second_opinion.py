"""TVM is not blamed for a wrong reference or an undefined result, and nothing else is excused."""

import shutil

import pytest

from tests.helpers.models import DATA

DISPUTED = ["pool_same_dilated", "pool_too_wide", "sum_i64"]
# No change to the inputs keeps a difference of two of them from being negative.
UNAVOIDABLE_NAN = """g (float[8,6] x) => (Y) <int64[1] a = {1}>
    { m = ReduceMean(x, a) d = Sub(x, m) r = Sqrt(d) LAST }"""


def with_nans(output, last):
    return UNAVOIDABLE_NAN.replace("Y", output).replace("LAST", last)


@pytest.mark.parametrize("name", DISPUTED)
def test_a_wrong_reference_is_named_and_tvm_passes(lab, name):
    lab.misjudged(name)
    result = lab.run()
    assert result.outcome == "pass"
    assert any(text.endswith("TVM matches the evaluator") for text in result.warnings)


def test_the_shape_suite_asks_too(lab):
    lab.misjudged("pool_same_dilated")
    result = lab.run(suite="shapes")
    assert result.outcome == "pass"
    assert "the references disagree at MaxPool" in result.warnings[0]


@pytest.mark.parametrize(
    ("name", "fault"),
    [("pool_same_dilated", "R.multiply(y, c(1.01))"), ("sum_i64", "R.add(y, R.ones_like(y))")],
)
def test_a_dispute_excuses_no_other_error(lab, name, fault):
    lab.misjudged(name)
    lab.plant(x=fault)
    result = lab.run(levels="planted")
    assert result.outcome == "wrong-values"
    assert "the references disagree" in result.failure.message


def test_a_dispute_is_found_in_a_model_that_the_evaluator_cannot_run_whole(lab):
    graph = """g (float[1,2,9,9] x, float[1,64,160,160] big)
        => (float[1,2,?,?] y, float[1,64,?,?] z) {
        p = MaxPool<kernel_shape = [3,3], dilations = [2,2], auto_pad = "SAME_UPPER">(x) y = Tanh(p)
        z = AveragePool<kernel_shape = [3,3]>(big) }"""
    lab.model("m", graph)
    lab.settings("allowance-timeout = 3\ninput-sets = 1")
    assert lab.run().outcome == "pass"


def test_stored_outputs_are_believed_if_the_evaluator_agrees(lab):
    shutil.copytree(DATA / "misjudged/pool_stored", lab.root / "models/pool")
    result = lab.run(lab.root / "models/pool/model.onnx")
    assert result.outcome == "pass"
    assert result.reference == "the stored outputs"


def test_a_formula_that_overflows_in_the_evaluator_too_is_still_wrong(lab):
    lab.model("m", "g (float[2] x) => (float[2] y) { y = Softplus(x) }")
    lab.write("models/m.inputs.json", '{"x": [1000, 1]}')
    lab.plant(x="R.log(R.add(R.exp(x), c(1)))")
    assert lab.run(levels="planted").outcome == "wrong-values"


@pytest.mark.parametrize(
    ("output", "last"),
    [("float[8,6] y", "y = Relu(r)"), ("int64[8,1] y", "y = ArgMax<axis = 1>(r)")],
)
def test_what_follows_from_a_nan_is_listed_as_unchecked(lab, output, last):
    lab.model("m", with_nans(output, last))
    result = lab.run()
    assert result.outcome == "pass"
    assert "does with a NaN" in result.unchecked[-1].reason


def test_the_defined_elements_beside_a_nan_are_still_checked(lab):
    lab.model("m", with_nans("float[8,6] y", "y = Relu(r)"))
    lab.plant(x="R.multiply(y, c(1.01))")
    assert lab.run(levels="planted").outcome == "wrong-values"


def test_a_cast_that_overflows_is_not_compared(lab):
    lab.model("m", "g (float[2] x) => (int8[2] y) { y = Cast<to = 3>(x) }")
    lab.write("models/m.inputs.json", '{"x": [1000, 5]}')
    lab.plant(x="relax.const(np.int8([127, 5]))")
    result = lab.run(levels="planted")
    assert result.outcome == "pass"
    assert result.unchecked[0].reason.startswith("1 of the 2 elements of output y")


@pytest.mark.parametrize("body", ["y = Sigmoid(x)", "s = Sigmoid(x) y = Mul(s, x)"])
def test_a_sigmoid_that_underflows_in_float16_is_rounding(lab, body):
    lab.model("m", f"g (float16[8,64] x) => (float16[8,64] y) {{ {body} }}")
    assert lab.run().outcome == "pass"


def test_an_overflow_that_onnxruntime_hides_in_float32_is_not_tvms_fault(lab):
    lab.misjudged("half_tan_mean")
    result = lab.run()
    assert result.outcome == "pass", result.describe()
    assert any("Tan 't' (its result is not finite in float16" in text for text in result.warnings)


def test_such_an_overflow_excuses_no_other_error(lab):
    lab.misjudged("half_tan_mean")
    lab.plant(a="R.multiply(y, relax.const(1.5, 'float16'))")
    assert lab.run(levels="planted").outcome == "wrong-values"


def test_a_valid_model_that_onnxruntime_refuses_for_any_input_has_no_reference(lab):
    lab.misjudged("row_zero_points")
    assert lab.run().outcome == "no-reference"
