"""The calls that make up one run of a model, in TVM or in onnxruntime."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TensorSummary:
    # The same for a call that writes a tensor and the calls that then read it.
    key: str
    shape: tuple[int, ...]
    # Of the finite values, their magnitudes and their squares. No layout or zero padding changes
    # these, so they identify a tensor of the ONNX model.
    sums: tuple[float, float, float]
    is_half_precision: bool = False


@dataclass(frozen=True)
class KernelCall:
    name: str
    reads: tuple[TensorSummary, ...]
    writes: tuple[TensorSummary, ...]


@dataclass(frozen=True)
class CallTimes:
    """The seconds of each call in one run, and of that whole run."""

    calls: list[float]
    whole: float
