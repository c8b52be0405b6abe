"""How often a change in latency must show before it counts."""

import pytest

from tvm_harness.core.measurement import Ratio, Verdict
from tvm_harness.timing.comparison import Confirmation, confirmed
from tvm_harness.timing.ratios import CHECKPOINTS
from tvm_harness.timing.sampling import Samples

SLOW, FAST, SAME, UNSURE = (
    Verdict.REGRESSED,
    Verdict.IMPROVED,
    Verdict.UNCHANGED,
    Verdict.INCONCLUSIVE,
)


def samples(verdict):
    times = [1.0] * CHECKPOINTS[-1]
    return Samples(new=times, old=times, runs=1, verdict=verdict, ratio=Ratio(1, 1, 1))


@pytest.mark.parametrize(
    ("how", "tries", "verdict"),
    [
        (Confirmation.NONE, [SLOW], SLOW),
        (Confirmation.TWICE, [SAME], SAME),
        (Confirmation.TWICE, [FAST], FAST),
        (Confirmation.TWICE, [SLOW, SLOW], SLOW),
        (Confirmation.TWICE, [SLOW, SAME], SAME),
        (Confirmation.TWICE, [UNSURE, SLOW, SLOW], SLOW),
        (Confirmation.TWICE, [UNSURE, UNSURE], UNSURE),
        (Confirmation.TWO_OF_THREE, [SAME], SAME),
        (Confirmation.TWO_OF_THREE, [SLOW, SLOW, SAME], SAME),
        (Confirmation.TWO_OF_THREE, [SLOW, UNSURE, SLOW], SLOW),
        (Confirmation.TWO_OF_THREE, [FAST, FAST, FAST], FAST),
        (Confirmation.TWO_OF_THREE, [SLOW, FAST, SLOW], UNSURE),
        (Confirmation.TWO_OF_THREE, [SLOW, UNSURE, UNSURE], UNSURE),
    ],
)
def test_the_verdict_after_confirmation(how, tries, verdict):
    first, *later = map(samples, tries)
    assert confirmed(first, lambda: later.pop(0), how).verdict is verdict
    assert later == []
