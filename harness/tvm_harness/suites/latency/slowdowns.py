"""Finds the layers and the kernels in which one build is slower than another."""

import random
import time
from collections import defaultdict
from collections.abc import Sequence

from tvm_harness.core.layers import Profile
from tvm_harness.core.measurement import KernelChange
from tvm_harness.suites.latency.profiling import Profiler

_SECONDS, _MIN_RUNS, _MAX_RUNS = 1.0, 3, 60
_MAX_KERNELS = 5


def profile_in_turns(profilers: Sequence[Profiler]) -> list[Profile | None]:
    started = time.monotonic()
    for count in range(1, _MAX_RUNS + 1):
        for profiler in random.sample(profilers, len(profilers)):
            profiler.add_runs(1)
        if count >= _MIN_RUNS and time.monotonic() - started > _SECONDS:
            break
    return [profiler.profile() for profiler in profilers]


def grown_kernels(old: Profile, new: Profile) -> tuple[KernelChange, ...]:
    before, after = seconds_by_kernel(old), seconds_by_kernel(new)
    growth = {name: seconds - before.get(name, 0) for name, seconds in after.items()}
    worth = 0.02 * sum(gain for gain in growth.values() if gain > 0)
    names = sorted((n for n in growth if growth[n] > worth), key=lambda name: -growth[name])
    return tuple(KernelChange(n, before.get(n), after[n]) for n in names[:_MAX_KERNELS])


def seconds_by_kernel(profile: Profile) -> dict[str, float]:
    """Slowest first."""
    totals = defaultdict[str, float](float)
    for call, seconds in zip(profile.calls, profile.seconds, strict=True):
        totals[call.name] += seconds
    return dict(sorted(totals.items(), key=lambda pair: -pair[1]))
