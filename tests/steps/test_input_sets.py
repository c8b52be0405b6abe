"""Extra input sets reach what one ordinary sample does not."""

import numpy as np
import pytest

from tests.helpers.models import RELU, without_the_clamp
from tvm_harness.core.result import Status
from tvm_harness.store.expectations import Expectations
from tvm_harness.wire import tensors

BAD_BRANCH = """t () => (bool[4] p) <float zero = {0}> { n = Mul(x, zero) i = Log(n)
    p = IsInf<detect_negative=0>(i) }"""
GOOD_BRANCH = "e () => (bool[4] q) { q = IsNaN(x) }"


def sets_of(lab, *arguments, **options):
    return {s.name: tensors.read(s.inputs) for s in lab.prepared(*arguments, **options).input_sets}


@pytest.mark.parametrize(("top", "prepare"), [("6", "fold"), ("2000", None)])
def test_large_values_pass_any_clamp_also_when_folded(lab, top, prepare):
    without_the_clamp(lab, top)
    assert lab.run(levels="planted", prepare=prepare).outcome == "wrong-values"


def test_both_values_of_a_condition(lab):
    lab.odd("if_bad_then")
    assert {lab.run(input_seed=seed).outcome for seed in range(3)} == {"wrong-values"}


def test_inputs_are_sought_for_a_branch_that_values_choose(lab):
    condition = "m = ReduceMin<keepdims=0>(x) c = Greater(m, k)"
    choice = f"y = If(c) <then_branch = {BAD_BRANCH}, else_branch = {GOOD_BRANCH}>"
    graph = f"g (float[4] x) => (bool[4] y) <float k = {{2.5}}> {{ {condition} {choice} }}"
    lab.model("m", graph)
    result = lab.run()
    assert result.outcome == "wrong-values"
    assert "(branch values" in result.failure.message
    lab.model("m", graph, "inputs.x.range = [-1, 1]")
    result = lab.run()
    assert result.outcome == "pass"
    assert "no input set reaches the then branch of If 'y', which is untested" in result.warnings


def test_extra_sets_keep_to_the_manifest_and_to_each_inputs_use(lab):
    graph = """g (float[50] pixels, int64[9] ids, int64[2,8] mask, int64[1] n, int32[9] v,
        float[3] k)
        => (float[50] a, float[9] b, int64[2,8] c, float[?] d, int32[9] e)
        { a = Neg(pixels) b = Gather(k, ids) c = Neg(mask) d = Tile(k, n) e = Abs(v) }"""
    lab.model("m", graph, "inputs.pixels.range = [0, 1]\ninputs.k.values = [1, 2, 3]")
    sets = sets_of(lab)
    assert list(sets) == ["", "large values", "other values"]
    for pixels, ids, mask, n, _, k in sets.values():
        assert 0 <= pixels.min() < pixels.max() <= 1
        assert set(ids) <= {0, 1, 2}
        assert set(mask.flat) <= {0, 1}
        assert 1 <= n[0] <= 7
        assert k.tolist() == [1, 2, 3]
    pixels, *_, numbers, _ = sets["large values"]
    assert pixels.min() == 0
    assert pixels.max() == 1
    assert numbers.min() == -100
    assert numbers.max() == 100


def test_a_set_on_which_the_reference_overflows_is_not_used(lab):
    lab.model("exp", "g (float[99] x) => (float[99] y) { e = Exp(x) y = Div(e, e) }")
    assert 6 < sets_of(lab, "exp")["large values"][0].max() < 88
    graph = (
        """g (float[99] x) => (int8[99] y) <float k = {25}> { a = Mul(x, k) y = Cast<to=3>(a) }"""
    )
    lab.model("cast", graph)
    result = lab.run("cast")
    assert result.outcome == "pass"
    assert result.notes == (
        "no input set of large values: the reference overflows or rejects them",
    )


def test_large_values_leave_room_for_the_sum_inside_a_float16_mean(lab):
    nodes = "a = Abs(x) y = GlobalAveragePool(a)"
    lab.model("m", f"g (float16[1,1,64,64] x) => (float16[1,1,1,1] y) {{ {nodes} }}")
    assert 6 < np.abs(sets_of(lab)["large values"][0]).max() < 65504 / 64**2


def test_given_inputs_are_the_only_ones_and_the_number_of_sets_is_a_setting(lab):
    lab.model("m", RELU, "inputs.x.values = [[1, 2, 3], [4, 5, 6]]")
    assert len(sets_of(lab)) == 1
    lab.model("m", RELU, "")
    for count in (1, 5):
        lab.settings(f"input-sets = {count}")
        assert len({inputs[0].tobytes() for inputs in sets_of(lab).values()}) == count


def test_a_known_failure_is_kept_if_its_input_set_is_left_out(lab):
    without_the_clamp(lab)
    Expectations(lab.results).update([lab.run(levels="planted")])
    lab.settings("input-sets-budget = 0", planted="slow_kernel")
    result = lab.run(levels="planted")
    assert result.input_sets_left_out == ("large values", "other values")
    assert result.status == Status.SKIPPED
    assert "input-sets-budget" in result.notes[0]


def test_a_slow_model_still_gets_its_large_values(lab):
    lab.model("m")
    lab.settings("input-sets-budget = 0.2", planted="slow_kernel")
    assert lab.run(levels="planted").input_sets_left_out == ("other values",)


def test_what_is_accepted_of_a_slow_model_holds_when_there_is_time_for_every_set(lab):
    without_the_clamp(lab)
    slow_and_wrong = ["planted:by_expression", "planted:slow_kernel"]
    lab.settings("input-sets-budget = 0.2", planted=slow_and_wrong)
    assert lab.run(levels="planted").input_sets_left_out
    Expectations(lab.results).update([lab.run(levels="planted", update_expectations=True)])
    lab.settings(planted=slow_and_wrong)
    assert lab.run(levels="planted").status is Status.KNOWN


def test_renaming_a_models_folder_does_not_change_its_inputs(lab):
    lab.model("one/m")
    lab.write("models/one/m.inputs.json", '{"x": [[1, 2, 3], [4, 5, -6]]}')
    before = lab.run().conditions
    (lab.root / "models/one").rename(lab.root / "models/other")
    assert lab.run().conditions == before
