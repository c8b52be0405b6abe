"""The engines whose latency a build is compared with."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Peer:
    name: str
    # What it runs on, in the words of `Backend.processor`.
    device: str
    # onnxruntime's name for the back end that it uses.
    provider: str
    # None if it computes in the model's own types.
    precision: str | None = None


ONNXRUNTIME_ON_THE_CPU = Peer("onnxruntime", "CPU", "CPUExecutionProvider")
