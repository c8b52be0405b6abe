"""How samples are taken, on a simulated machine."""

import numpy as np
import pytest

from tvm_harness.core.device import DeviceFingerprint
from tvm_harness.timing.pacing import Pace, paces_for
from tvm_harness.timing.ratios import verdict_of_pairs
from tvm_harness.timing.sampling import sample_in_pairs
from tvm_harness.timing.timers import MachineLoad
from tvm_harness.wire.jobs import Sampled


class SharedCore:
    """After each time slice of 3 ms, the build waits for six others."""

    def __init__(self, seconds):
        self.seconds, self._random = seconds, np.random.default_rng(0)

    def sample(self, pace: Pace, count=1):
        start = pace.warm_up_runs * self.seconds + self._random.uniform(0, 1e-3)
        slices = (start + pace.runs * self.seconds) // 3e-3 - start // 3e-3
        return [self.seconds + slices * 18e-3 / pace.runs]


@pytest.mark.parametrize(("new", "old"), [(1e-3, 15e-3), (0.5, 0.05), (2e-4, 2e-3), (1e-6, 1e-4)])
def test_load_does_not_bias_the_ratio(new, old):
    def verdict_of(now, was, is_last):
        return verdict_of_pairs(now, was, 0.05, 1, is_last)

    samples = sample_in_pairs(SharedCore(new), SharedCore(old), verdict_of, 30, 30)
    assert samples.ratio.value == pytest.approx(new / old, rel=0.15)


def test_only_a_quick_model_is_warmed_up_for_each_sample():
    assert paces_for([0.5, 0.5]) == [Pace(0, 1), Pace(0, 1)]
    assert paces_for([1e-3, 1e-3]) == [Pace(1, 2), Pace(1, 2)]


@pytest.mark.parametrize(
    ("waited", "runnable", "threads", "warning"),
    [
        (0.01, 1, 1, None),
        (0.01, 2, 2, None),
        (0.8, 9, 1, "busy: the model waited for a core about 80% of the time"),
        (0.0, 2, 1, "busy: other programs used about 1 of its 2 cores"),
        (0.5, 4, 4, "it has 4 threads on 2 cores"),
    ],
)
def test_the_warning_about_load(waited, runnable, threads, warning):
    load = MachineLoad()
    load.add(Sampled([0.5], waited, runnable), 2, threads)
    text = load.warning(DeviceFingerprint("x86_64", "cpu", 2, threads))
    assert text is None if warning is None else warning in text
