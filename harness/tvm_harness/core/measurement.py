"""A case's latency, its baseline, and how the two compare."""

import math
import statistics
from collections.abc import Mapping, Sequence
from enum import StrEnum

from tvm_harness.core.accuracy import OutputError
from tvm_harness.core.device import THE_GPU, DeviceFingerprint
from tvm_harness.core.layers import LayerChange
from tvm_harness.core.record import Record
from tvm_harness.core.units import format_duration, format_ratio, format_seconds
from tvm_harness.wire.differences import Difference, difference_of
from tvm_harness.wire.peers import ONNXRUNTIME_ON_THE_CPU

ON_ANOTHER_DEVICE = "onnxruntime on the CPU"
_DRIFT = 0.1
_KERNELS_SHOWN = _OUTPUTS_SHOWN = 3


class Verdict(StrEnum):
    REGRESSED = "regressed"
    IMPROVED = "improved"
    UNCHANGED = "unchanged"
    INCONCLUSIVE = "inconclusive"
    NO_BASELINE = "no-baseline"
    MODEL_CHANGED = "model-changed"
    FINGERPRINT_CHANGED = "fingerprint-changed"
    RECORDED = "recorded"

    @property
    def is_unsettled(self) -> bool:
        """Whether it does not say if the build is slower. pytest warns about this, and the gate
        fails.
        """
        return self not in (
            Verdict.REGRESSED,
            Verdict.IMPROVED,
            Verdict.UNCHANGED,
            Verdict.RECORDED,
        )


_UNCOMPARED = {
    Verdict.NO_BASELINE: "there is no baseline; record one with --update-baseline",
    Verdict.MODEL_CHANGED: "the model has changed since its baseline; run --update-baseline",
    Verdict.FINGERPRINT_CHANGED: "the device's fingerprint has changed since its baseline",
}


class Ratio(Record, frozen=True):
    """The new build's time divided by the baseline's, with its confidence interval."""

    value: float
    low: float
    high: float

    def difference(self, threshold: float) -> Difference:
        return difference_of(self.low, self.high, threshold)

    def __str__(self) -> str:
        return f"{self.value - 1:+.1%} ({self.low - 1:+.1%} to {self.high - 1:+.1%})"


class PeerTime(Record, frozen=True):
    """The median latency of another engine, with the same inputs and threads."""

    name: str
    device: str
    # The narrowest float type in which it computes.
    precision: str
    seconds: float


def peer_columns(
    peers: Sequence[PeerTime], only_seconds: float | None, processors: str
) -> dict[str, float]:
    """The seconds of each peer, under a name that says so if it ran on another device.

    Older runs have `only_seconds`, which is always onnxruntime's time on the CPU.
    """
    timed = [(peer.name, peer.device, peer.seconds) for peer in peers]
    if only_seconds and not timed:
        timed = [(ONNXRUNTIME_ON_THE_CPU.name, ONNXRUNTIME_ON_THE_CPU.device, only_seconds)]
    columns = {}
    for name, device, seconds in timed:
        is_elsewhere = processors == THE_GPU and device == ONNXRUNTIME_ON_THE_CPU.device
        columns[ON_ANOTHER_DEVICE if is_elsewhere else name] = seconds
    return columns


def against_peers(factors: Mapping[str, float]) -> str:
    """Each factor is followed by words such as "onnxruntime's time with TF32"."""
    clauses = []
    for column, factor in factors.items():
        name, *setting = column.split(" ", 1)
        clauses.append(" ".join([format_ratio(factor), f"{name}'s time", *setting]))
    return " and ".join(clauses)


class KernelChange(Record, frozen=True):
    """The total seconds of a kernel in one run. None if a build does not have that kernel."""

    name: str
    before: float | None
    after: float | None

    def __str__(self) -> str:
        before, after = (format_seconds(s) if s else "absent" for s in (self.before, self.after))
        return f"{self.name}: {before} → {after}"


class Measurement(Record, frozen=True, kw_only=True, omit_defaults=True):
    # Seconds for one run. Each sample is the mean of `runs_per_sample` runs on the device.
    samples: tuple[float, ...]
    runs_per_sample: int
    fingerprint: DeviceFingerprint
    # Digests of the model with its input shapes, and of the library.
    model: str
    library: str
    peers: tuple[PeerTime, ...] = ()
    # The seconds of the first peer.
    onnxruntime_seconds: float | None = None
    verdict: Verdict
    threshold: float
    # "paired" if the baseline's build was timed too, or "stored" if its samples were used.
    method: str | None = None
    ratio: Ratio | None = None
    # Whether the library has the baseline's bytes, so that one build stood for both.
    is_identical: bool = False
    # For an inconclusive pairing: the seconds of budget that would settle it, if any would.
    budget_needed: float | None = None
    # The bytes that the build keeps allocated while it runs.
    run_memory: int | None = None
    # The run that recorded the baseline, its median, and its versions where they differ.
    baseline: str | None = None
    baseline_seconds: float | None = None
    baseline_versions: dict[str, str] = {}
    # The time of the baseline's build now, divided by its stored time.
    drift: float | None = None
    # What else has grown: the library, the kernel count or the memory.
    growth: tuple[str, ...] = ()
    # After a slowdown: the layers and the kernels that grew most.
    layers: tuple[LayerChange, ...] = ()
    kernels: tuple[KernelChange, ...] = ()
    # Whether an unsettled result is acceptable: in an upgrade, which has no baselines, and at a
    # level that the project has not asked for.
    is_advisory: bool = False
    # What it was compared with.
    against: str = "the baseline"
    # If the model has changed: how far its outputs are from those of the baseline's build.
    output_changes: dict[str, OutputError] = {}

    @property
    def is_slower(self) -> bool:
        """A regression may instead be only a growth."""
        is_beyond = self.ratio is not None and self.ratio.difference(self.threshold) == "slower"
        return self.verdict is Verdict.REGRESSED and (is_beyond or not self.growth)

    @property
    def seconds(self) -> float:
        return statistics.median(self.samples)

    @property
    def time(self) -> str:
        """The time with the threads that it used."""
        return f"{format_seconds(self.seconds)} on {self.fingerprint.processors}"

    @property
    def peer_columns(self) -> dict[str, float]:
        return peer_columns(self.peers, self.onnxruntime_seconds, self.fingerprint.processors)

    @property
    def drift_warning(self) -> str | None:
        if self.drift is None or 1 / (1 + _DRIFT) <= self.drift <= 1 + _DRIFT:
            return None
        runs = f"the baseline's own build measures {self.drift - 1:+.0%} against its stored samples"
        return f"drift: {runs}; the runtime, the board or its load has changed"

    @property
    def remedy(self) -> str:
        """What would settle an inconclusive result."""
        if self.method != "paired":
            return "only the baseline's own build could settle it"
        if self.budget_needed is None:
            return "no budget would settle it, with this much noise so close to the threshold"
        seconds = math.ceil(self.budget_needed)
        return f"about {format_duration(seconds)} would settle it (latency.budget = {seconds})"

    @property
    def against_the_old_model(self) -> list[str]:
        how = "its build, timed in pairs on the new inputs"
        if self.method != "paired":
            how = "its stored samples, which may be of other inputs"
        changes = sorted(self.output_changes.items(), key=lambda item: item[1].cosine or 0)
        moved = [f"output {name}: {error}" for name, error in changes[:_OUTPUTS_SHOWN]]
        return [f"{self.time}, {self.ratio} against the old model ({how})", *self.growth, *moved]

    @property
    def explanation(self) -> list[str]:
        if self.ratio is None:
            return [_UNCOMPARED[self.verdict]] if self.verdict in _UNCOMPARED else []
        if self.verdict is Verdict.MODEL_CHANGED:
            timing, *changes = self.against_the_old_model
            accepting = "to accept it, run --update-baseline"
            return [f"the model has changed since its baseline: {timing}", *changes, accepting]
        if self.is_identical:
            return [*self.growth, f"{self.time}; the library is identical to {self.against}'s"]
        how = "its build, timed in pairs" if self.method == "paired" else "its stored samples"
        timing = f"{self.time}, {self.ratio} against {self.against} ({how})"
        timing += f"; the threshold is {self.threshold:.0%}"
        if self.verdict is Verdict.INCONCLUSIVE:
            timing += f"; inconclusive: {self.remedy}"
        lines = [timing, *self.growth] if self.is_slower else [*self.growth, timing]
        lines += [f"layer {change}" for change in self.layers]
        return lines + [f"kernel {change}" for change in self.kernels[:_KERNELS_SHOWN]]


class Baseline(Record, frozen=True, kw_only=True):
    format: int = 1
    case: str
    run: str
    model: str
    fingerprint: DeviceFingerprint
    # These are not in the fingerprint, so an upgrade or another CI runner is still compared.
    host: str
    versions: dict[str, str]
    library: str
    library_bytes: int
    kernels: int
    compile_seconds: float
    peak_memory: int
    samples: tuple[float, ...]
    # Older baselines lack it.
    run_memory: int | None = None

    def __post_init__(self) -> None:
        if not self.samples or min(self.samples) <= 0:
            raise ValueError("`samples` must be positive times")
