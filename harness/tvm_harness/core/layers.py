"""Where the time of a run goes, in the terms of the ONNX model."""

from collections import defaultdict
from enum import StrEnum

from tvm_harness.core.graph import Graph
from tvm_harness.core.record import Record
from tvm_harness.core.units import format_seconds
from tvm_harness.wire.calls import KernelCall, TensorSummary

# At least the rest of the shortest call is its kernel.
_MOST_WAITING = 0.9


class SummarisedGraph(Record, frozen=True):
    graph: Graph
    tensors: dict[str, TensorSummary]
    # A quantized tensor may be stored with the other signedness, or without its zero point.
    shifted: tuple[TensorSummary, ...] = ()


class Profile(Record, frozen=True):
    """The calls of one run, with the median seconds of each."""

    calls: list[KernelCall]
    seconds: list[float]
    # The time between the calls: allocations, checks of shapes, and the virtual machine itself.
    overhead: float = 0.0

    @property
    def seconds_by_kernel(self) -> dict[str, float]:
        """Slowest first."""
        totals = defaultdict[str, float](float)
        for call, seconds in zip(self.calls, self.seconds, strict=True):
            totals[call.name] += seconds
        return dict(sorted(totals.items(), key=lambda pair: -pair[1]))

    def without_waits(self, whole: float) -> "Profile":
        """On a GPU, the time of each call includes a launch and a wait, which a real run overlaps.
        onnxruntime's profiler adds its own work to each node.

        So every call loses the same time, until they add up to the `whole` run.
        """
        if not self.seconds:
            return self
        excess = max(sum(self.seconds) - whole, 0.0) / len(self.seconds)
        wait = min(excess, _MOST_WAITING * min(self.seconds))
        return Profile(self.calls, [seconds - wait for seconds in self.seconds], self.overhead)

    def adding_up_to(self, whole: float) -> "Profile":
        """For a profile with no measured overhead. That is whatever its calls leave of the run."""
        seconds = self.without_waits(whole).seconds
        if (total := sum(seconds)) > whole:
            return Profile(self.calls, [each * whole / total for each in seconds])
        return Profile(self.calls, seconds, round(whole - total, 12))

    def within(self, whole: float) -> "Profile":
        """The instrument adds to the time between calls, which matters for a tiny model."""
        rest = max(whole - sum(self.seconds), 0.0)
        return Profile(self.calls, self.seconds, min(self.overhead, rest))


class LayerKind(StrEnum):
    NODES = "nodes"
    LAYOUT = "layout changes"
    OTHER = "other kernels"
    OVERHEAD = "call overhead"


class LayerName(Record, frozen=True, kw_only=True):
    """The nodes between the tensors that two runs both compute, or a kind of time with no node."""

    kind: LayerKind = LayerKind.NODES
    # The ONNX names in the model's order, and the operator of each.
    nodes: tuple[str, ...] = ()
    operators: tuple[str, ...] = ()
    # The index of the node that does most of the work, and the shapes of its inputs and output.
    main: int = 0
    shapes: str = ""
    # TVM's kernels for it, slowest first.
    kernels: tuple[str, ...] = ()

    @property
    def operator(self) -> str:
        return self.operators[self.main] if self.nodes else str(self.kind)

    @property
    def label(self) -> str:
        if not self.nodes:
            return str(self.kind)
        others = dict.fromkeys(op for n, op in enumerate(self.operators) if n != self.main)
        fused = f" with {', '.join(others)}" if others else ""
        return f"{self.operator} {self.nodes[self.main]!r}{fused}"


class Layer(LayerName, frozen=True, kw_only=True):
    seconds: float
    onnxruntime_seconds: float | None = None
    # The multiplications and additions of its convolutions and matrix products.
    operations: int = 0
    # The size of the tensors that enter and leave it, including its weights.
    bytes: int = 0
    # Whether it multiplies float32, for which the device's peak is measured.
    is_float32: bool = True
    # For an If: the part of its time that computes the branch which is not taken.
    unused_seconds: float = 0.0

    @property
    def gap(self) -> float:
        return self.seconds - (self.onnxruntime_seconds or 0.0)


class LayerChange(LayerName, frozen=True, kw_only=True):
    """The seconds of a layer in two builds."""

    before: float
    after: float

    def __str__(self) -> str:
        before, after = (format_seconds(s) if s else "absent" for s in (self.before, self.after))
        return f"{self.label}: {before} → {after}"
