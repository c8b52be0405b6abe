"""The comparison's rules, on real builds."""

import json

from tests.helpers.models import DATA, FAINT


def test_a_saturated_sigmoid_passes_and_is_warned_of(lab):
    lab.model("faint", FAINT)
    result = lab.run()
    assert result.outcome == "pass"
    assert result.error > 1e-4
    assert "saturated" in result.warnings[0]


def test_a_manifest_sets_the_tolerance(lab):
    lab.settings(bad="wrong_value")
    lab.model("loose", manifest="[outputs.y]\ntolerance = 0.02")
    lab.model("tight", manifest="[outputs.y]\ntolerance = 0.005")
    assert [r.outcome for r in lab.run_all(levels="bad")] == ["pass", "wrong-values"]


def test_top_k_with_ties(lab):
    graph = """g (float[2,6] x) => (float[2,2] v, int64[2,2] i) <int64[1] k = {2}>
        { v, i = TopK(x, k) }"""
    tied = "inputs.x.values = [[1, 5, 5, 5, 0, 2], [3, 3, 3, 3, 3, 9]]\n"
    lab.settings(other_ties="other_ties", no_tie="no_tie")
    lab.model("ranks", graph, tied)
    assert [r.outcome for r in lab.run_all(levels="0,other_ties")] == ["pass", "wrong-values"]
    lab.model("ranks", graph, tied + 'comparators = [{ kind = "top-k", outputs = ["v", "i"] }]')
    results = lab.run_all(levels="0,other_ties,no_tie")
    assert [r.outcome for r in results] == ["pass", "pass", "wrong-values"]


def test_a_training_dropout_is_not_compared_by_value(lab):
    result = lab.run(DATA / "odd-models/dropout_training.onnxtxt")
    assert result.outcome == "pass"
    assert "is random" in result.warnings[0]


def test_a_random_output_is_checked_for_all_but_its_values(lab):
    graph = """g (float[8,8] x) => (float[8,8] y, float[8,8] z) <float p = {0.5}, bool t = {TRAINS}>
        { d = Dropout(x, p, t) y = Neg(d) z = Neg(x) }"""
    lab.model("m", graph.replace("TRAINS", "1"))
    lab.settings(bad="by_expression")
    result = lab.run()
    assert result.outcome == "pass"
    assert result.warnings == ("output y is random, so its values are not compared",)
    y, z = (f"relax.TupleGetItem(y, {index})" for index in (0, 1))
    for fault, outcome in (
        (f"R.sum({y}), {z}", "wrong-shape"),
        (f"{y}, R.negative({z})", "wrong-values"),
    ):
        lab.write("faults.json", json.dumps({"x": f"relax.Tuple([{fault}])"}))
        assert lab.run(levels="bad").outcome == outcome
    lab.model("m", graph.replace("TRAINS", "0"))
    assert lab.run().outcome == "pass"
    assert lab.run().warnings == ()
