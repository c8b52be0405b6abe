"""`--prepare=repair` keeps sizes symbolic where TVM's importer would lose them."""

import pytest

from tests.helpers.models import DATA
from tests.helpers.tools import needs_nvcc

ZERO_AND_ONE = "<int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64[1] rest = {-1}>"
SIZES = "s = Shape(x) n = Gather(s, zero) m = Gather(s, one)"
PATTERNS = {
    "a Range": "r = Range(zero, m, one) f = Cast<to=1>(r) y = Add(x, f)",
    "a Range with a start and a step": (
        "e = Mul(m, two) l = Add(e, n) r = Range(n, l, two) f = Cast<to=1>(r) y = Add(x, f)"
    ),
    "a Range of floats": (
        "a = Cast<to=1>(zero) b = Cast<to=1>(m) c = Cast<to=1>(one) "
        "f = Range(a, b, c) y = Add(x, f)"
    ),
    "a size that is reshaped": (
        "k = Reshape(n, rest) t = Concat<axis=0>(k, rest) r = Reshape(x, t) y = Add(r, x)"
    ),
    "arithmetic on a whole shape": "d = Add(s, s) t = Div(d, two) r = Reshape(x, t) y = Add(r, x)",
    "half of a size": (
        "h = Div(m, two) e = Reshape(h, rest) z = Reshape(zero, rest) a = Reshape(one, rest) "
        "p = Slice(x, z, e, a) r = Range(zero, h, one) f = Cast<to=1>(r) y = Add(p, f)"
    ),
    "the expand of the older exporter": (
        "k = Reshape(n, rest) t = Concat<axis=0>(k, rest) c = Shape(t) "
        "o = ConstantOfShape<value=int64[1] {1}>(c) l = Mul(o, rest) q = Equal(t, l) "
        "w = Where(q, o, t) e = Expand(x, w) y = Add(e, x)"
    ),
}
MASKED = """g (float[past] a, float[seq] b, float[total] mask) => (float[?] y)
    { c = Concat<axis=0>(a, b) y = Add(c, mask) }"""


@pytest.mark.parametrize("nodes", PATTERNS.values(), ids=PATTERNS)
def test_one_build_is_right_at_other_sizes(lab, nodes):
    lab.model("m", f"g (float[N,M] x) => (float[?,?] y) {ZERO_AND_ONE} {{ {SIZES} {nodes} }}")
    assert lab.run().outcome != "pass"
    results = lab.run_all(prepare="repair", sizes=["N=3,M=5", "N=1,M=8"])
    assert [each.outcome for each in results] == ["pass", "pass"], results[0].describe()
    assert results[0].build.program == results[1].build.program


def test_sizes_that_must_be_equal_get_one_name(lab):
    lab.model("m", MASKED)
    seen = lab.observed(prepare="repair", dim=["past=2,seq=3,total=5"])
    assert seen.outcome == "pass"
    assert seen.model.bound.shapes["mask"] == ("past + seq",)


def test_a_graph_with_nothing_to_repair_stays_as_it_is(lab):
    lab.model("m", "g (float[N,4] x) => (float[N,4] y) { y = Neg(x) }")
    assert lab.prepared(prepare="repair").bound == lab.prepared().bound


@pytest.mark.integration
@pytest.mark.parametrize("name", ["distilbert_legacy", "roberta", "llama_legacy"])
def test_other_families_and_the_older_exporter(lab, name):
    result = lab.run(DATA / f"transformers/{name}.onnx", "fast", prepare="repair")
    assert result.outcome == "pass", result.describe()
    assert "SumsToRanges" in result.build.changed_by
    assert not any("unscheduled" in warning for warning in result.warnings)


@pytest.mark.integration
def test_under_the_previous_tvm(lab, old_python):
    result = lab.run(
        DATA / "transformers/gpt2.onnx", "fast", prepare="repair", tvm_python=old_python
    )
    assert result.outcome == "pass", result.describe()


@needs_nvcc
def test_on_the_emulated_gpu(lab):
    how = {"prepare": "repair", "device": ["emulated-cuda"]}
    result = lab.run(DATA / "transformers/gpt2.onnx", "fast", **how)
    assert (result.outcome, result.warnings) == ("pass", ()), result.describe()
