"""Times each call of a loaded build inside real runs. It is the only timer of a model's kernels."""

import statistics
from pathlib import Path

from tvm_harness.core.layers import Profile
from tvm_harness.devices.lease import Lease
from tvm_harness.wire.calls import CallTimes

CALLS_VARY = "its runs call different kernels each time"


class Profiler:
    def __init__(self, lease: Lease, name: str, inputs: Path, with_values: bool = True) -> None:
        """Without the values of their tensors, the calls cannot be matched to ONNX nodes."""
        self._lease, self._name = lease, name
        self._calls = lease.list_calls(name, inputs, with_values)
        self._runs: list[CallTimes] = []

    def add_runs(self, count: int) -> None:
        self._runs += self._lease.time_calls(self._name, count)

    def profile(self) -> Profile | None:
        """None if no run made the same calls as the first, as with a random branch."""
        runs = [run for run in self._runs if len(run.calls) == len(self._calls)]
        if not runs:
            return None
        by_call = zip(*(run.calls for run in runs), strict=True)
        overhead = statistics.median(run.whole - sum(run.calls) for run in runs)
        return Profile(self._calls, list(map(statistics.median, by_call)), overhead)
