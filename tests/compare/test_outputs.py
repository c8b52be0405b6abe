"""The comparison of outputs, on arrays and without any build."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tvm_harness.compare.outputs import judge_outputs
from tvm_harness.compare.rules import Criteria, Rule, UnorderedGroup
from tvm_harness.compare.spread import Noise, SpreadMeter
from tvm_harness.compare.weak_reference import weakness
from tvm_harness.failures.mismatches import mismatch_of
from tvm_harness.wire import tensors

seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)
DTYPES = ["float16", "float32", "float64", "int8", "uint8", "int64", "bool", ml_dtypes.bfloat16]


@st.composite
def arrays(draw, dtypes=DTYPES, exponents=(-2, 2), least=0):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = draw(st.lists(st.integers(least, 5), max_size=3))
    values = np.asarray(random.standard_normal(shape) * 10.0 ** draw(st.integers(*exponents)))
    return values.astype(draw(st.sampled_from(dtypes)))


floats = arrays(["float32"], (-30, 30), least=1)


def failure_of(names, actual, expected, rule=None, measure=lambda _: "no model", **key):
    key = Criteria(tuple(names), dict.fromkeys(names, rule or Rule()), **key)
    return mismatch_of(judge_outputs(key, actual, expected, measure))


def outcome(actual, reference, rule=None, ranked=(), **more):
    failure = failure_of("y", [actual], [reference, *ranked], rule, **more)
    return failure.outcome if failure else "pass"


@seeded
@given(arrays())
def test_anything_agrees_with_itself_after_a_trip_through_a_file(tmp_path_factory, array):
    path = tmp_path_factory.getbasetemp() / "trip"
    tensors.write(path, [array, [array, None]])
    first, (second, nothing) = tensors.read(path)
    assert outcome(first, array) == "pass"
    assert outcome(second, array) == "pass"
    assert nothing is None


@seeded
@given(floats, st.data())
def test_with_no_noise_the_tolerance_follows_the_scale(array, data):
    index, scale = data.draw(st.integers(0, array.size - 1)), np.abs(array).max()
    assert outcome(np.asarray(array * np.float32(1 + 3e-5)), array) == "pass"
    wrong = array.copy()
    wrong.flat[index] += 3e-4 * scale
    assert outcome(wrong, array) == "wrong-values"


@seeded
@given(floats, st.sampled_from([np.nan, np.inf, -np.inf]), st.data())
def test_nan_and_infinity_must_be_in_the_same_places(array, special, data):
    index = data.draw(st.integers(0, array.size - 1))
    marked, other = array.copy(), array.copy()
    marked.flat[index], other.flat[index] = special, np.inf if special != np.inf else -np.inf
    assert outcome(marked, marked.copy()) == "pass"
    for pair in ((marked, array), (array, marked), (marked, other)):
        assert outcome(*pair) == "wrong-values"


@seeded
@given(st.integers(-(2**63), 2**63 - 2))
def test_integers_are_exact(value):
    assert outcome(np.array([value + 1]), np.array([value])) == "wrong-values"


def test_count_then_shape_then_dtype_then_values():
    ones = np.ones((2, 3), np.float32)
    assert "1 output" in failure_of("ab", [ones], [ones, ones]).message
    both = failure_of("ab", [ones.astype(int), ones[:1]], [ones, ones])
    assert both.outcome == "wrong-shape"
    assert both.signature == "compare | outputs b"
    assert outcome(2 * ones.astype(np.float64), ones) == "wrong-dtype"
    assert outcome([ones], [ones, ones]) == "wrong-shape"


def test_a_mismatch_says_how_many_and_where():
    reference = np.arange(6, dtype=np.float32).reshape(2, 3)
    actual = reference + np.float32([[0.5, 0, 0], [0, 0, 2]])
    failure = failure_of("y", [actual], [reference])
    assert (
        "2 of 6 elements differ; the worst, at [1,2], is 7.0 and should be 5.0" in failure.message
    )
    assert failure.error == pytest.approx(0.4)


def test_a_mask_value_does_not_widen_a_tolerance_for_its_neighbours():
    reference, stated = np.float32([-1e9, 0.5, -0.25]), Rule(tolerance=1e-3)
    assert outcome(np.float32([-1e9, 0.6, -0.25]), reference, stated) == "wrong-values"
    assert outcome(np.float32([-1.0001e9, 0.5001, -0.25]), reference, stated) == "pass"


def noisy(reference, run, steps=0):
    """A noise measurement whose run `n` gives `run(n)`. It records how many runs are requested."""

    def measure(runs):
        measure.asked.append(runs)
        meter = SpreadMeter(reference)
        for number in range(runs):
            meter.add(run(number))
        return Noise(runs, steps, [[meter.spread]])

    measure.asked = []
    return measure


def test_a_rare_discontinuity_gets_more_noisy_runs_before_a_failure():
    reference, crossed = np.zeros(50, int), np.arange(50) == 7
    measure = noisy(reference, lambda number: reference + (crossed & (number == 100)), steps=1)
    assert outcome(reference, reference, measure=measure) == "pass"
    assert measure.asked == []
    assert outcome(reference + crossed, reference, measure=measure) == "pass"
    assert measure.asked == [4, 16, 128]
    assert outcome(reference + np.roll(crossed, 1), reference, measure=measure) == "wrong-values"


def test_a_large_error_without_a_discontinuity_fails_after_few_noisy_runs():
    reference = np.ones(50, np.float32)
    measure = noisy(reference, lambda _: reference + 1e-6)
    assert outcome(2 * reference, reference, measure=measure) == "wrong-values"
    assert measure.asked == [4, 16]


def test_a_stated_tolerance_is_not_measured():
    reference = np.ones(5, np.float32)
    measure = noisy(reference, lambda _: 2 * reference)
    assert outcome(1.5 * reference, reference, Rule(0.1), measure=measure) == "wrong-values"


def test_with_chained_discontinuities_a_few_elements_may_exceed_their_allowance():
    reference = np.zeros(100_000, int)

    def run(number, count=20, size=1):
        return size * (np.random.default_rng(number).permutation(reference.size) < count)

    def verdict(actual, steps):
        return outcome(actual, reference, measure=noisy(reference, run, steps))

    assert verdict(run(999), steps=5) == "pass"
    assert verdict(run(999), steps=1) == "wrong-values"
    assert verdict(run(999, count=500), 5) == verdict(run(999, size=9), 5) == "wrong-values"


@pytest.mark.parametrize(
    ("fault", "drift"), [(lambda y: y * 1.02, "gain"), (lambda y: y + 0.02, "offset")]
)
def test_a_drift_shows_though_each_element_is_within_its_allowance(fault, drift):
    def run(number):
        return reference + 0.05 * np.random.default_rng(number).standard_normal(4000, np.float32)

    reference = np.random.default_rng(1000).standard_normal(4000, np.float32)
    measure = noisy(reference, run)
    assert outcome(run(999), reference, measure=measure) == "pass"
    failure = failure_of("y", [fault(reference)], [reference], measure=measure)
    assert (
        f"each element is within its allowance, but the output's overall {drift} is +0.02"
        in failure.message
    )


def test_top_k_takes_real_ties_only():
    ranked = np.float32([5, 3, 3, 1])
    how = {"groups": (UnorderedGroup("top-k", ("y",)),), "top_k_axes": {"y": 0}, "ranked": [ranked]}
    verdicts = [outcome(np.array(i), np.array([0, 1]), **how) for i in ([0, 2], [0, 3], [0, 9])]
    assert verdicts == ["pass", "wrong-values", "wrong-values"]
    assert outcome(np.array([0, 1, 1]), np.array([0, 1, 2]), **how) == "wrong-values"


def detections_agree(actual, reference):
    def split(rows):
        rows = np.float32([rows])
        return [rows[..., :1], rows[..., 1:]]

    group = UnorderedGroup("detections", ("score", "box"), "score")
    return failure_of(group.outputs, split(actual), split(reference), groups=(group,)) is None


@seeded
@given(st.permutations([[0.9, 1, 2], [0.8, 3, 4], [0.5, 5, 6], [0.4, 7, 8]]), st.integers(0, 3))
def test_detections_may_come_in_any_order_but_must_all_be_there(rows, index):
    assert detections_agree(rows, sorted(rows))
    moved = [[*row[:2], row[2] + (place == index)] for place, row in enumerate(rows)]
    assert not detections_agree(moved, rows)
    assert not detections_agree([rows[1], *rows[1:]], rows)


def test_a_tie_at_the_cut_may_go_either_way():
    tied = [[0.9, 1, 2], [0.5, 3, 4], [0.5, 5, 6]]
    assert detections_agree([*tied[:2], [0.5, 7, 8]], tied)
    padded = [[0.9, 1, 2], [-1, -1, -1], [-1, -1, -1]]
    assert not detections_agree([*padded[:2], [-1, 7, 8]], padded)


@pytest.mark.parametrize(
    ("values", "word"),
    [
        (np.zeros(9), "constant"),
        (np.full(3, np.nan), "all NaN"),
        (np.linspace(1e-6, 8e-5, 50), "saturated"),
        (np.linspace(-1e-6, 1e-6, 50), None),
        (np.linspace(0, 1, 50), None),
        (np.array(3.0), None),
    ],
)
def test_weak_references(values, word):
    found = weakness(values)
    assert found.startswith(word) if word else found is None
