"""The statistics of the latency gate."""

import numpy as np

from tvm_harness.compare.ratios import CHECKPOINTS, verdict_of_pairs, verdict_of_stored
from tvm_harness.core.measurement import Verdict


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
