"""What was measured when builds were timed side by side."""

from collections import defaultdict
from typing import Literal

from tvm_harness.core.layers import Layer
from tvm_harness.core.measurement import ON_ANOTHER_DEVICE, PeerTime, Ratio, peer_columns
from tvm_harness.core.record import Record
from tvm_harness.wire.jobs import Peaks

# How a build compares with the fastest one of its model and sizes.
Standing = Literal["quickest", "tie", "undecided", "slower"]


class OperatorTime(Record, frozen=True):
    """The total of the layers in which this operator does most of the work."""

    operator: str
    layers: int
    seconds: float
    onnxruntime_seconds: float | None

    @property
    def gap(self) -> float:
        return self.seconds - (self.onnxruntime_seconds or 0.0)


class BuildTimes(Record, frozen=True, kw_only=True):
    """What both `bench` and `assess` report of a build. A figure that was not measured is None."""

    opt_level: int | str
    # What it ran on, such as "2 threads" or "the GPU".
    processors: str = ""
    runs: int | None = None
    median_seconds: float | None = None
    # The median's 95% interval and the percentiles are None if there were too few runs.
    median_interval: tuple[float, float] | None = None
    p90_seconds: float | None = None
    p99_seconds: float | None = None
    runs_per_second: float | None = None
    # The trimmed mean of the rounds with its 99% interval, by which builds are ranked.
    seconds: Ratio | None = None
    standing: Standing | None = None
    ratio_to_fastest: Ratio | None = None
    peers: tuple[PeerTime, ...] = ()
    # The seconds of the first peer, and the build's ratio to it.
    onnxruntime_seconds: float | None = None
    ratio_to_onnxruntime: Ratio | None = None
    # The bytes that stay allocated while it runs, and the most that was resident, also in loading.
    run_memory: int | None = None
    peak_memory: int | None = None
    # Whether it was too far behind to be timed, so that its time is from checking its outputs.
    is_rough: bool = False

    @property
    def peer_columns(self) -> dict[str, float]:
        return peer_columns(self.peers, self.onnxruntime_seconds, self.processors)

    @property
    def ratio_on_its_device(self) -> Ratio | None:
        """No conclusion may rest on the ratio of a GPU to the CPU."""
        return None if ON_ANOTHER_DEVICE in self.peer_columns else self.ratio_to_onnxruntime


class TimedBuild(BuildTimes, frozen=True, kw_only=True):
    id: str
    model: str
    target: str
    device: str
    sizes: str = ""
    threads: int
    median_seconds: float
    # The times at each whole percent from 0 to 100, for charts.
    quantiles: tuple[float, ...]
    onnxruntime_quantiles: tuple[float, ...] = ()
    load_seconds: float
    first_run_seconds: float
    compile_seconds: float
    library_bytes: int
    peaks: Peaks | None = None
    # The largest gap to onnxruntime comes first, or the slowest if there are no gaps.
    layers: tuple[Layer, ...] = ()
    # What causes the gap, and what to try.
    conclusion: str = ""

    @property
    def layer_seconds(self) -> float:
        return sum(layer.seconds for layer in self.layers)

    @property
    def assigned_share(self) -> float:
        """The share of the layers' time that belongs to ONNX nodes."""
        return sum(layer.seconds for layer in self.layers if layer.nodes) / self.layer_seconds

    @property
    def operators(self) -> list[OperatorTime]:
        groups = defaultdict[str, list[Layer]](list)
        for layer in self.layers:
            groups[layer.operator].append(layer)
        totals = []
        for operator, layers in groups.items():
            theirs = [x.onnxruntime_seconds for x in layers if x.onnxruntime_seconds is not None]
            ours = sum(layer.seconds for layer in layers)
            count = sum(bool(layer.nodes) for layer in layers)
            totals.append(OperatorTime(operator, count, ours, sum(theirs) if theirs else None))
        return sorted(totals, key=lambda total: -total.gap)


class Benchmark(Record, frozen=True, kw_only=True):
    builds: tuple[TimedBuild, ...] = ()
    # For each case that was not timed, why.
    not_timed: dict[str, str] = {}
    # What could not be measured, and why.
    not_measured: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
