"""An element may differ by as much as rounding can change it, and no more."""

import math

import numpy as np
import onnx
import pytest

from tests.helpers.models import DATA, FAINT, HEADER, parse
from tvm_harness.compare.rules import Criteria, Rule
from tvm_harness.in_onnx.allowance.measuring import measure_noise

WEIGHTS = np.random.default_rng(0).standard_normal((64, 64), np.float32)
GRID = "float s = {0.04}, int8 z = {0}"
DETECTOR = f"""g (float[50,8] x) => (float[50,8] y) <float w = {{640}}, {GRID}> {{ FIRST
    a, b = Split<axis=1, num_outputs=2>(d) c = Sigmoid(a) boxes = Mul(c, w) scores = Sigmoid(b)
    y = Concat<axis=1>(boxes, scores) }}"""
NO_SCORES = "R.multiply(y, c([1] * 4 + [0] * 4))"
QUANTISERS = " ".join(
    f"q{n} = QuantizeLinear({f'd{n - 1}' if n else 'x'}, s, z) d{n} = DequantizeLinear(q{n}, s, z)"
    for n in range(10)
)
FLOORED = """g (float[500,64] x) => (float[500,64] y) <float k = {10}>
    { a = MatMul(x, w) b = Mul(a, k) y = Floor(b) }"""
IN_BRANCH = """g (float[2000,64] x) => (float[2000,64] y) <float k = {100}, bool c = {1}> {
    y = If(c) <
    then_branch = t () => (float[2000,64] p) { a = MatMul(x, w) b = Mul(a, k) p = Round(b) },
    else_branch = e () => (float[2000,64] q) { q = Neg(x) }> }"""
WRONG = {
    "scores beside boxes": (
        DETECTOR.replace("FIRST", "d = Identity(x)"),
        "R.add(y, c([0] * 4 + [0.001] * 4))",
    ),
    "scores after float16": (
        DETECTOR.replace("FIRST", "h = Cast<to=10>(x) d = Cast<to=1>(h)"),
        NO_SCORES,
    ),
    "scores after int8": (
        DETECTOR.replace("FIRST", "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)"),
        NO_SCORES,
    ),
    "logits beside a mask": (
        """g (float[4,4] x) => (float[4,4] y) <float[4] m = {0, 0, 0, -10000}>
        { t = Tanh(x) y = Add(t, m) }""",
        "R.multiply(y, c([0, 0, 0, 1]))",
    ),
    "beside the lowest float": (
        """g (float[4,4] x) => (float[4,4] y) <float[4] m = {0, 0, 0, -3.4028234e38}>
        { t = Add(x, m) y = Softmax(t) }""",
        "R.multiply(y, c(1.001))",
    ),
    "beside an outlier": (
        """g (float[4,4] x) => (float[4,4] y) <float[4] k = {0, 0, 0, 9000}>
        { t = Tanh(x) y = Add(t, k) }""",
        "R.add(y, c([0.8, 0.8, 0.8, 0]))",
    ),
    "a few after ten quantisers": (
        f"g (float[1000] x) => (float[1000] y) <{GRID}> {{ {QUANTISERS} y = Identity(d9) }}",
        "R.add(y, c([0.2] * 5 + [0] * 995))",
    ),
    "float32 beside float16": (
        "g (float[16] x) => (float[16] y, float16[16] h) { y = Sigmoid(x) h = Cast<to=10>(x) }",
        "relax.Tuple([R.multiply(relax.TupleGetItem(y, 0), c(1.009)), relax.TupleGetItem(y, 1)])",
    ),
    "the tail of a softmax": (
        "g (float[1000] x) => (float[1000] y) <float k = {6}> { t = Mul(x, k) y = Softmax(t) }",
        "R.where(R.less(y, c(3e-5)), R.zeros_like(y), y)",
    ),
    "a huge integer": (
        "g (int64[2] x) => (int64[2] y) <int64 k = {10000000000000000}> { y = Mul(x, k) }",
        "R.add(y, relax.const([1, 0], 'int64'))",
    ),
    "an index among elements that do not saturate": (
        "g (float[16,9] x) => (int64[16,1] y) { t = Tanh(x) y = ArgMax<axis=1>(t) }",
        "R.zeros_like(y)",
    ),
    "every step": (FLOORED, "R.add(y, c(1))"),
    "one step": (FLOORED, "R.add(y, c(np.arange(32000).reshape(500, 64) == 7))"),
    "whole numbers after a step": (
        """g (float[99] x) => (int32[99] y) <float k = {9}>
        { a = Mul(x, k) b = Round(a) c = Add(b, k) y = Cast<to=6>(c) }""",
        "R.subtract(y, relax.const(1, 'int32'))",
    ),
    "in a branch": (IN_BRANCH, "R.add(y, c([1] + [0] * 63))"),
    "a small gain in float16": (
        """g (float16[64,64] x) => (float16[64,64] y)
        { h = Cast<to=10>(w) a = MatMul(x, h) b = MatMul(a, h) y = MatMul(b, h) }""",
        "R.multiply(y, relax.const(1.008, 'float16'))",
    ),
}


def with_weights(graph):
    model = parse(graph)
    if "(x, w)" in graph or "(w)" in graph:
        model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    return model


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_result_fails_where_the_right_one_passes(lab, name):
    graph, fault = WRONG[name]
    lab.model("m", with_weights(graph))
    lab.plant(x=fault)
    good, bad = lab.run_all(levels="2,planted")
    assert good.outcome == "pass"
    assert bad.outcome == "wrong-values"
    assert "allowance" in bad.failure.message
    assert "runs of the reference with noise" in bad.failure.message


RIGHT = {
    "rounded to bytes": """g (float[3,256,256] x) => (uint8[3,256,256] y) <float k = {255}>
        { a = Sigmoid(x) b = Mul(a, k) r = Round(b) y = Cast<to=2>(r) }""",
    "argmax in float16": """g (float16[2000,64] x) => (int64[2000,1] y)
        { h = Cast<to=10>(w) a = MatMul(x, h) y = ArgMax<axis=1>(a) }""",
    "reciprocal": "g (float[900,64] x) => (float[900,64] y) { a = MatMul(x, w) y = Reciprocal(a) }",
    "a long sum of equal terms": """g (float[1] x) => (float y) <int64[1] n = {300000}>
        { e = Expand(x, n) y = ReduceSum<keepdims=0>(e) }""",
    "in a branch": IN_BRANCH,
}


@pytest.mark.parametrize("name", RIGHT)
def test_what_rounding_amplifies_is_no_failure(lab, name):
    lab.model("m", with_weights(RIGHT[name]))
    result = lab.run()
    assert result.outcome == "pass"
    assert result.error > 1e-4
    assert not any("could not be measured" in warning for warning in result.warnings)


@pytest.mark.parametrize("name", ["image_to_bytes", "half_sin_tan", "fp16_ids"])
def test_odd_models_that_rounding_explains(lab, name):
    lab.odd(name)
    result = lab.run()
    assert result.outcome == "pass"
    assert result.warnings == ()
    assert result.error > 1e-4


def test_noise_reaches_into_functions(lab):
    header = HEADER.replace("18]", '18, "own" : 1]')
    model = onnx.parser.parse_model(
        f"""{header} g (float[2000,64] x) => (float[2000,64] y) {{ y = own.Coarse(x, w) }}
        <domain: "own", opset_import: ["" : 18]> Coarse (a, b) => (c)
        {{ k = Constant<value_float=100.0>() m = MatMul(a, b) n = Mul(m, k) c = Round(n) }}"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    lab.model("m", model)
    lab.plant(x="R.add(y, c([1] + [0] * 63))")
    good, bad = lab.run_all(levels="0,planted", prepare="fold")
    assert good.outcome == "pass"
    assert good.error > 1e-4
    assert bad.outcome == "wrong-values"


def test_exact_ties_still_count(lab):
    graph = "g (float[4] x) => (float[4] y) <float k = {2}> { a = Mul(x, k) y = Round(a) }"
    lab.model("m", graph, "inputs.x.values = [0.25, 0.75, 1.25, 0.3]")
    lab.plant(x="R.add(y, c([1, 0, 1, 0]))")
    assert [r.outcome for r in lab.run_all(levels="0,planted")] == ["pass", "wrong-values"]


@pytest.mark.parametrize(
    ("opset", "pick"),
    [(18, "i = ArgMax<axis=1>(t)"), (23, "v, i = TopK<largest=0>(t, k)")],
    ids=["highest", "lowest"],
)
def test_the_first_of_many_saturated_elements_may_be_picked(lab, opset, pick):
    """onnxruntime's Tanh exceeds 1 just before it saturates, so it picks a later element."""
    graph = f"""g (float[16,2000] x) => (int64[16,1] y)
        <float s = {{20}}, int64[1] k = {{1}}, int64 n = {{9000}}>
        {{ a = Mul(x, s) t = Tanh(a) {pick} j = Add(i, k) y = Div(n, j) }}"""
    lab.model("m", onnx.parser.parse_model(HEADER.replace("18]", f"{opset}]") + graph))
    assert [result.outcome for result in lab.run_all(levels="0,fast")] == ["pass", "pass"]


def test_a_float16_overflow_is_a_warning_and_excuses_only_its_own_elements(lab):
    lab.odd("half_overflow")
    lab.plant(x="R.add(y, relax.const([0, 1, 0, 0], 'float16'))")
    good, bad = lab.run_all(levels="0,planted")
    assert good.outcome == "pass"
    assert bad.outcome == "wrong-values"
    assert "tensor p leaves the range of float16" in good.warnings[0]
    assert "1 of 4 elements differ" in bad.failure.message


def test_a_pass_warns_when_many_elements_had_a_large_allowance(lab):
    graph = """g (float[500,64] x) => (int64[500,1] y)
        { a = MatMul(x, w) s = Sigmoid(a) y = ArgMax<axis=1>(s) }"""
    lab.model("m", with_weights(graph))
    result = lab.run()
    assert result.outcome == "pass"
    assert "of the 500 elements of output y were allowed to differ" in result.warnings[0]


@pytest.mark.slow
def test_a_quantised_unet_with_the_wrong_resize(lab):
    lab.settings(coarse="nearest_resize")
    how = {"shape": ["image=1,3,32,32"], "prepare": "fold"}
    good, bad = lab.run_all(DATA / "exports/unet_qdq.onnx", "0,coarse", **how)
    assert good.outcome == "pass"
    assert bad.outcome == "wrong-values"


def test_a_comparator_compares_each_field_with_its_own_allowance(lab):
    manifest = 'comparators = [{ kind = "unordered", outputs = ["y"] }]'
    lab.model("m", DETECTOR.replace("FIRST", "d = Identity(x)"), manifest)
    outcomes = []
    for fault in ("R.flip(y, 0)", "R.add(R.flip(y, 0), c([0] * 4 + [0.001] * 4))"):
        lab.plant(x=fault)
        outcomes.append(lab.run(levels="planted").outcome)
    assert outcomes == ["pass", "wrong-values"]


def test_a_shape_that_rounding_decides_is_no_failure(lab):
    graph = """g (float[4000] x) => (int64[1,?] y) <float k = {14}, float one = {1}>
        { a = Add(x, k) s = Sigmoid(a) t = Mul(s, one) b = Less(t, limit) y = NonZero(b) }"""
    model = parse(graph)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(1 - 9e-7), "limit"))
    lab.model("m", model)
    result = lab.run()
    assert result.outcome == "pass"
    assert "rounding decides the shape of output y" in result.warnings[0]


def test_it_is_measured_only_when_needed_and_once_for_all_levels(lab):
    def measured():
        return len([path for path in lab.root.glob("cache/entries/noise/*") if path.is_dir()])

    lab.settings("input-sets = 1")
    lab.model("relu")
    lab.model("faint", FAINT)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TVM_HARNESS_CACHE", str(lab.root / "cache"))
        assert lab.run("relu").outcome == "pass"
        assert measured() == 0
        assert lab.run("faint").outcome == "pass"
        assert measured() > 0
        once = measured()
        assert {r.outcome for r in lab.run_all("faint", "1,2")} == {"pass"}
        assert measured() == once


def test_where_noise_cannot_be_run_the_rule_is_named(lab):
    lab.model("relu")
    lab.settings("allowance-timeout = 1e-9", bad="wrong_value")
    lab.write("factor", "1.00001")
    slight = lab.run(levels="bad")
    assert slight.outcome == "pass"
    assert "output y may differ by 0.0001 of the output's scale" in slight.warnings[0]
    lab.write("factor", "1.01")
    message = lab.run(levels="bad").failure.message
    assert "(0.0001 of the output's scale)\nits allowance could not be measured" in message
    assert "allowance-timeout" in message


def test_a_pipeline_can_say_that_it_computes_in_float16(lab):
    lab.model("m", with_weights("g (float[8,64] x) => (float[8,64] y) { y = MatMul(x, w) }"))
    listed = ["ToMixedPrecision", "LegalizeOps"]
    lab.settings('precisions.said = "float16"', listed=listed, said="in_half", unsaid="in_half")
    results = lab.run_all(levels="listed,said,unsaid")
    assert [r.outcome for r in results] == ["pass", "pass", "wrong-values"]
    lab.settings('precisions.said = "float16"', said="wrong_value")
    lab.write("factor", "1.02")
    assert lab.run(levels="said").outcome == "wrong-values"


@pytest.mark.parametrize("opset", [18, 23])
def test_onnxruntime_makes_the_noise_at_any_opset(opset, tmp_path):
    """ONNX's evaluator lacks this Gelu, is slow, and computes this pooling differently."""
    attributes = "ceil_mode=1, count_include_pad=1, kernel_shape=[3], strides=[3], pads=[0, 0]"
    attributes += ", dilations=[2]" * (opset > 18)
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
        f"g (float[1,1,300] x) => (float[1,1,?] y) {{ p = AveragePool<{attributes}>(x) "
        "y = com.microsoft.Gelu(p) }"
    )
    inputs, key = [np.full((1, 1, 300), 3, np.float32)], Criteria(("y",), {"y": Rule()})
    noise = measure_noise(model, tmp_path, inputs, key, 64, math.inf)
    ((spread,),) = noise.spreads
    assert noise.runs == 64
    assert 1e-7 < spread.second.min() <= spread.largest.max() < 1e-4


@pytest.mark.parametrize("count", [3, 10])
def test_zeroed_scores_are_found_beside_boxes(lab, count):
    graph = """g (float[2000,64] x) => (float[2000,64] y)
        <float s = {0.2}, float t = {2}, int8 z = {0}, float big = {640}, float k = {0.02}> {
        a = MatMul(x, w) q = QuantizeLinear(a, s, z) d = DequantizeLinear(q, s, z) b = MatMul(d, w)
        r = QuantizeLinear(b, t, z) e = DequantizeLinear(r, t, z) f = Mul(e, k) u = Sigmoid(f)
        unit, scores = Split<axis = 1, num_outputs = 2>(u) boxes = Mul(unit, big)
        y = Concat<axis = 1>(boxes, scores) }"""
    model, weights = parse(graph), np.random.default_rng(0).normal(size=(64, 64))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(weights), "w"))
    lab.model("m", model)
    lab.plant(x=f"R.multiply(y, c(1 - np.outer(np.arange(2000) < {count}, np.arange(64) == 40)))")
    lab.settings("input-sets = 1", planted="by_expression")
    assert [result.outcome for result in lab.run_all(levels="0,planted")] == [
        "pass",
        "wrong-values",
    ]


def test_noise_that_was_cut_short_is_measured_again_by_the_next_run(lab):
    lab.model("m", FAINT)
    lab.settings("allowance-timeout = 1e-9")
    session, cases = lab.open()

    def has_its_noise():
        entries = session.cache.folder_of("noise").glob("*/entry.json")
        return any(session.run_id in path.read_text() for path in entries)

    lab.finish(session, cases)
    assert has_its_noise()
    lab.run()
    assert not has_its_noise()
