"""Finds the layers and the kernels in which one build is slower than another."""

import random
import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from tvm_harness.core.layers import Profile
from tvm_harness.core.measurement import KernelChange, Measurement
from tvm_harness.devices.lease import Lease
from tvm_harness.devices.profiler import CALLS_VARY, Profiler
from tvm_harness.layers.grouping import grown_layers
from tvm_harness.steps.execute import on_device
from tvm_harness.steps.failures import Stop, step
from tvm_harness.timing.layers import (
    layers_not_timed,
    summarise_graph,
)
from tvm_harness.timing.pairs import BuildPair

_SECONDS, _MIN_RUNS, _MAX_RUNS = 1.0, 3, 60
_MAX_KERNELS = _MAX_LAYERS = 5


def with_grown_layers(
    pair: BuildPair, measured: Measurement, note: Callable[[str], None]
) -> Measurement:
    if pair.old is None or (old := pair.old.library) is None:
        return measured

    def profile_both(lease: Lease) -> list[Profile | None]:
        with pair.lease_for_old(lease) as old_lease:
            old_lease.load("old", old)
            lease.load("new", pair.library)
            sides = ((old_lease, "old"), (lease, "new"))
            return _profile_in_turns([Profiler(*side, pair.inputs) for side in sides])

    profiles = step(on_device)(pair.session, pair.case, pair.log, profile_both)
    if isinstance(profiles, Stop):
        note(layers_not_timed(profiles.failure.message))
        return measured
    before, after = profiles
    if before is None or after is None:
        note(layers_not_timed(CALLS_VARY))
        return measured
    before = before.within(measured.seconds / (measured.ratio.value if measured.ratio else 1))
    after = after.within(measured.seconds)
    measured = replace(measured, kernels=_grown_kernels(before, after))
    if isinstance(graph := summarise_graph(pair.session, pair.model, pair.log), Stop):
        note(layers_not_timed(graph.failure.message))
        return measured
    return replace(measured, layers=tuple(grown_layers(graph, before, after)[:_MAX_LAYERS]))


def _profile_in_turns(profilers: Sequence[Profiler]) -> list[Profile | None]:
    started = time.monotonic()
    for count in range(1, _MAX_RUNS + 1):
        for profiler in random.sample(profilers, len(profilers)):
            profiler.add_runs(1)
        if count >= _MIN_RUNS and time.monotonic() - started > _SECONDS:
            break
    return [profiler.profile() for profiler in profilers]


def _grown_kernels(old: Profile, new: Profile) -> tuple[KernelChange, ...]:
    before, after = old.seconds_by_kernel, new.seconds_by_kernel
    growth = {name: seconds - before.get(name, 0) for name, seconds in after.items()}
    worth = 0.02 * sum(gain for gain in growth.values() if gain > 0)
    names = sorted((n for n in growth if growth[n] > worth), key=lambda name: -growth[name])
    return tuple(KernelChange(n, before.get(n), after[n]) for n in names[:_MAX_KERNELS])
