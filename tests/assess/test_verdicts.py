"""What `assess` needs before it says `ready`, and what that is limited to."""

import json

import onnx
import pytest

from tests.helpers.models import DYNAMIC, NO_MASK_TOKEN, SIGMOID, parse

QUICK = "latency.budget = 0.05"


def assess(project, *arguments, settings=""):
    project.settings(f"{QUICK}\n{settings}")
    done = project.cli("assess", *arguments, "--opt-level=0", "--json")
    return done.returncode, json.loads(done.stdout)


def test_it_runs_every_input_set_whatever_the_suites_may_skip(project):
    project.model("m", SIGMOID)
    code, found = assess(project, "m", settings="input-sets-budget = 0")
    assert code == 0
    assert found["unchecked"] == []


def test_it_is_unverified_once_its_own_budget_has_ended(project):
    project.model("m", SIGMOID)
    code, found = assess(project, "m", "--budget=1e-6")
    assert code == 1
    assert found["verdict"] == "unverified"
    assert [each["name"] for each in found["unchecked"]] == ["large values", "other values"]
    assert project.cli("gate", found["run"]).returncode == 1


def test_it_is_unverified_if_no_value_could_be_compared(project):
    graph = """g (float[8,6] x) => (int64[8,1] y) <int64[1] a = {1}>
        { m = ReduceMean(x, a) d = Sub(x, m) r = Sqrt(d) y = ArgMax<axis = 1>(r) }"""
    project.model("m", graph)
    assert assess(project, "m")[1]["verdict"] == "unverified"


def test_frozen_sizes_are_a_limit_and_the_symbolic_blockers_are_listed(project):
    project.misjudged("jax_half_dim")
    _, found = assess(project, "jax_half_dim")
    assert found["verdict"] == "ready"
    assert found["dims"] == {"b": 3, "h": 3}
    assert "only with its sizes frozen at b=3, h=3" in found["limits"][0]
    assert [each["operator"] for each in found["symbolic_blockers"]] == ["Add"]


def test_symbolic_sizes_are_checked_at_several_points(project):
    project.model("m", DYNAMIC)
    limits = assess(project, "m")[1]["limits"]
    assert limits == ["its sizes are symbolic, and were checked at N=3; N=1; N=13"]


def test_other_sizes_are_checked_beside_the_users_own_inputs(project):
    project.model("m", "g (float[N] x) => (float[N] y) { y = Neg(x) }")
    project.write("models/m.inputs.json", '{"x": [1, 2]}')
    assert assess(project, "m", "--no-timing")[1]["limits"][0].endswith("N=2; N=1; N=13")


def test_a_build_that_is_wrong_at_another_size_is_frozen(project):
    """TVM takes a Slice that ends beyond its input to be that long."""
    graph = """g (float[N] x) => (float[?] y) <int64[1] z = {0}, float[4] t = {1, 2, 3, 4}>
        { n = Shape(x) s = Slice(t, z, n) m = ReduceMax(x) y = Mul(s, m) }"""
    project.model("m", graph)
    code, found = assess(project, "m", "--no-timing")
    assert (code, found["dims"]) == (0, {"N": 3})
    assert found["limits"] == ["it passes only with its sizes frozen at N=3, and takes no others"]
    assert "one --sizes option for each" in found["advice"][0]["text"]


def test_weights_of_four_bits_are_folded_and_their_growth_is_a_limit(project):
    project.misjudged("int4_weights")
    _, found = assess(project, "int4_weights")
    assert found["prepare"] == "fold"
    assert "folding grew the weights" in found["limits"][0]


def test_a_missing_operator_is_named_before_anything_runs_and_has_a_next_step(project):
    project.shipped("lstm_step")
    done = project.cli("assess", "lstm_step")
    assert done.stderr.splitlines()[0].endswith("TVM's importer has no LSTM")
    assert "Next\n  a guess  export the model without LSTM" in done.stdout


@pytest.mark.parametrize(
    ("graph", "manifest", "options"),
    [
        (DYNAMIC, None, ["--dim=N=0"]),
        (SIGMOID, "outputs.y.tolerance = 1000", []),
        (NO_MASK_TOKEN.replace("] y)", "] y, bool[8] a)"), None, []),
    ],
    ids=["no rows", "any value is within the tolerance", "one of two outputs finds nothing"],
)
def test_it_is_unverified_if_an_output_shows_no_value(project, graph, manifest, options):
    project.model("m", graph, manifest)
    code, found = assess(project, "m", "--no-timing", *options)
    assert found["verdict"] == "unverified"
    assert code == 1
    assert [each["name"] for each in found["unchecked"]] == ["y"]


def test_one_input_set_with_a_result_is_enough(project):
    project.model("m", NO_MASK_TOKEN)
    project.write("models/m.inputs.json", '{"ids": [1, 2, 103, 4, 5, 6, 7, 8]}')
    assert assess(project, "m", "--no-timing")[1]["verdict"] == "ready"


@pytest.mark.parametrize("dtype", ["float8e4m3fn", "float8e5m2"])
def test_weights_in_float8_are_folded(project, dtype):
    model = parse("""g (float[4] x) => (float[4] y) <float s = {0.5}>
        { d = DequantizeLinear(w, s, z) y = Mul(x, d) }""")
    model.opset_import[0].version = 21
    element = getattr(onnx.TensorProto, dtype.upper())
    model.graph.initializer.append(onnx.helper.make_tensor("w", element, [4], [1, 2, -3, 4]))
    model.graph.initializer.append(onnx.helper.make_tensor("z", element, [], [0]))
    project.model("m", model)
    _, found = assess(project, "m", "--no-timing")
    assert found["verdict"] == "ready"
    assert found["prepare"] == "fold"
