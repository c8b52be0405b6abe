"""The statistics of the latency gate."""

import numpy as np
import pytest
from scipy import stats

from tvm_harness.core.measurement import Ratio, Verdict
from tvm_harness.timing.medians import median_interval
from tvm_harness.timing.ratios import (
    CHECKPOINTS,
    interval_of,
    pairs_needed,
    verdict_of_pairs,
    verdict_of_stored,
)


def verdict_of(random, slowdown):
    def side(factor):
        interrupted = random.random(CHECKPOINTS[-1]) < 0.1
        return (
            factor * np.exp(random.normal(0, 0.05, CHECKPOINTS[-1])) * np.where(interrupted, 3, 1)
        )

    new, old = side(slowdown), side(1)
    verdicts = (
        verdict_of_pairs(new[:n], old[:n], 0.05, 100, n == CHECKPOINTS[-1])[0] for n in CHECKPOINTS
    )
    return next((verdict for verdict in verdicts if verdict != "inconclusive"), "inconclusive")


def test_the_statistics_on_seeded_noise():
    random = np.random.default_rng(0)
    assert {verdict_of(random, 1.0) for _ in range(60)} == {Verdict.UNCHANGED}
    assert {verdict_of(random, 1.1) for _ in range(60)} == {Verdict.REGRESSED}
    assert Verdict.REGRESSED not in {verdict_of(random, 1.045) for _ in range(30)}
    assert verdict_of_pairs([1, 2, 1], [2, 1, 1], 0.05, 1, True)[0] == "inconclusive"
    assert [verdict_of_stored([x] * 5, [1] * 5, 0.05)[0] for x in (1.02, 1.08, 1.2)] == [
        "unchanged",
        "inconclusive",
        "regressed",
    ]


@pytest.mark.parametrize(
    ("ratio", "difference"),
    [
        (Ratio(1.01, 0.98, 1.04), "tie"),
        (Ratio(1.015, 0.169, 6.107), "undecided"),
        (Ratio(1.223, 0.949, 1.575), "undecided"),
        (Ratio(1.06, 1.02, 1.1), "undecided"),
        (Ratio(1.2, 1.1, 1.3), "slower"),
        (Ratio(0.8, 0.7, 0.9), "faster"),
    ],
)
def test_a_tie_needs_a_narrow_interval(ratio, difference):
    assert ratio.difference(0.05) == difference


def test_the_pairs_that_are_asked_for_usually_settle_it():
    random, settled = np.random.default_rng(0), []
    for _ in range(40):
        new, old = np.exp(random.normal(0, 0.15, (2, CHECKPOINTS[-1])))
        is_open = verdict_of_pairs(new[:20], old[:20], 0.05, 1, True)[0] == "inconclusive"
        if is_open and (count := pairs_needed(new[:20], old[:20], 0.05, 1)):
            settled.append(verdict_of_pairs(new[:count], old[:count], 0.05, 1, True)[0])
    assert settled.count("unchanged") > len(settled) / 2 > 5


def test_no_budget_settles_a_slowdown_that_equals_the_threshold():
    assert pairs_needed([1.05 * 1.1, 1.05 / 1.1] * 10, [1] * 20, 0.05, 1) is None


@pytest.mark.parametrize(("slowdown", "is_slower"), [(1.06, False), (1.2, True)])
def test_the_gate_and_bench_judge_the_same_samples_alike(slowdown, is_slower):
    new = slowdown * np.exp(np.linspace(-0.05, 0.05, 20))
    old = np.ones(20)
    gate, _ = verdict_of_pairs(new, old, 0.05, cases=1, is_last=True)
    bench = interval_of(new, old).difference(0.05)
    assert (gate == "regressed") == is_slower
    assert (bench == "slower") == is_slower


@pytest.mark.parametrize("confidence", [0.85, 0.95, 0.998])
@pytest.mark.parametrize("count", [2, 5, 6, 7, 12, 41, 768])
def test_the_interval_of_a_median_is_scipys(count, confidence):
    values = np.random.default_rng(count).random(count)
    expected = stats.quantile_test(values).confidence_interval(confidence)
    np.testing.assert_equal(median_interval(values, confidence) or (np.nan,) * 2, tuple(expected))
