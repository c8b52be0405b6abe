"""The engines whose latency a build is compared with, and the jobs that time them."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tvm_harness.wire.job import Handler, Job

_BUDGET_SECONDS, _MIN_SAMPLES, _MAX_SAMPLES = 1.0, 3, 50


@dataclass(frozen=True)
class Peer:
    name: str
    # What it runs on, in the words of `Backend.processor`.
    device: str
    # onnxruntime's name for the back end that it uses.
    provider: str
    # What it computes float32 in, if that is narrower.
    precision: str | None = None
    # On CUDA, whether it replays a graph if the model allows that.
    tries_a_graph: bool = True


ONNXRUNTIME_ON_THE_CPU = Peer("onnxruntime", "CPU", "CPUExecutionProvider")
# The first has the build's precision, and the second is onnxruntime's fastest setting.
ONNXRUNTIME_ON_CUDA = (
    Peer("onnxruntime", "GPU", "CUDAExecutionProvider"),
    Peer("onnxruntime with TF32", "GPU", "CUDAExecutionProvider", "tf32"),
)
GET_THE_GPU_PEER = (
    "install onnxruntime-gpu[cuda,cudnn] in an environment of its own, "
    "and give its Python as --peer-python"
)


@dataclass(frozen=True)
class PeerRun:
    """A model with the peer's optimisations on. The worker keeps its session."""

    peer: Peer
    model: Path
    inputs: Path
    threads: int


@dataclass(frozen=True)
class TimePeer(Job[float]):
    run: PeerRun


@dataclass(frozen=True)
class SamplePeer(Job[list[float]]):
    """Each sample is the mean time of `runs` runs."""

    run: PeerRun
    warm_up_runs: int
    runs: int
    count: int


@dataclass(frozen=True)
class ExaminePeer(Job[str]):
    """Check that onnxruntime has this peer's provider, and give its version."""

    peer: Peer


def timing_handlers(runner_of: Callable[[PeerRun], Callable[[], object]]) -> list[Handler]:
    """`runner_of` gives a function that runs the model once, and waits for its results."""

    def sample_peer(job: SamplePeer) -> list[float]:
        run = runner_of(job.run)
        samples = []
        for _ in range(job.warm_up_runs):
            run()
        for _ in range(job.count):
            started = time.perf_counter()
            for _ in range(job.runs):
                run()
            samples.append((time.perf_counter() - started) / job.runs)
        return samples

    def time_peer(job: TimePeer) -> float:
        once = SamplePeer(job.run, warm_up_runs=0, runs=1, count=1)
        samples: list[float] = []
        while len(samples) < _MAX_SAMPLES:
            samples += sample_peer(once)
            if len(samples) >= _MIN_SAMPLES and sum(samples) >= _BUDGET_SECONDS:
                break
        return statistics.median(samples)

    return [SamplePeer.handled_by(sample_peer), TimePeer.handled_by(time_peer)]
