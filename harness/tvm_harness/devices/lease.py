"""A device that is reserved, and the operations on it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol, TypeVar

from tvm_harness.core.device import DeviceFingerprint, DeviceSpec
from tvm_harness.core.record import Record
from tvm_harness.devices.fingerprint import fingerprint_of
from tvm_harness.wire import jobs, tensors
from tvm_harness.wire.backends import Backend
from tvm_harness.wire.calls import CallTimes, KernelCall
from tvm_harness.wire.runs import ModelRun
from tvm_harness.wire.tensors import Value
from tvm_harness.workers.log import Log
from tvm_harness.workers.worker import Limits, Worker

T = TypeVar("T")


class Guest(Record, frozen=True):
    """A model that may run in a GPU context which other models use before and after it."""

    digest: str
    weight_bytes: int


class LeaseRequest(Record, frozen=True):
    backend: Backend
    log: Log
    limits: Limits
    # Builds the library that times models on the device, and identifies a remote one.
    probe: Callable[[], Path]
    # An idle worker that a device on this machine may take over, which saves a fork.
    spare: Worker | None = None
    # The fraction of the GPU's memory that it is expected to use.
    gpu_share: float = 0.0
    # Whether it will check a build with parallel loops.
    needs_threads: bool = False
    guest: Guest | None = None


class Lease:
    """An open device. Each library is loaded under a name, so that two can be timed in pairs."""

    def __init__(
        self, worker: Worker, spec: DeviceSpec, request: LeaseRequest, is_reused: bool = False
    ) -> None:
        # Whether its worker has served an earlier lease.
        self.is_reused = is_reused
        self._worker = worker
        self._spec = spec
        self._probe = request.probe
        self._remote_probe = None if spec.is_local else request.probe()
        self._kind = request.backend.kind
        how = (spec.threads, spec.is_emulated_gpu, request.needs_threads)
        worker.call(jobs.OpenDevice(self._kind, *how))

    @property
    def process_group(self) -> int:
        return self._worker.pid

    def hardware(self) -> jobs.Hardware:
        return self._worker.call(jobs.Identify(self._remote_probe))

    def fingerprint(self) -> DeviceFingerprint:
        return fingerprint_of(self.hardware(), self._spec.emulated)

    def memory(self) -> jobs.Memory | None:
        return self._worker.call(jobs.ReadMemory(self._probe()))

    def set_threads(self, most: int) -> int:
        """Return how many are now in use. A device that is set to one thread is given two."""
        count = min(most, max(self._spec.threads, 2)) if self._spec.threads else most
        return self._worker.call(jobs.SetThreads(count))

    def switch_to(self, kind: str) -> None:
        """Load further libraries for another kind of target on this device."""
        if kind != self._kind:
            self._kind = kind
            self._worker.call(jobs.OpenDevice(kind, None))

    def load(self, name: str, library: Path) -> float:
        """Return the seconds that it took, without the upload."""
        return self._worker.call(jobs.Load(name, library))

    def execute(self, name: str, inputs: Path | list[Value], output_count: int) -> ModelRun:
        outputs = self._worker.scratch / "outputs.tensors"
        if isinstance(inputs, list):
            values = inputs
            inputs = outputs.with_name("inputs.tensors")
            tensors.write(inputs, values)
        job = jobs.Execute(name, inputs, outputs, output_count, self._remote_probe)
        overwritten = self._worker.call(job)
        return ModelRun(tensors.read(outputs), overwritten)

    def execute_natively(
        self, program: Path, library: Path, needs: tuple[str, ...], inputs: tuple[Path, ...]
    ) -> list[ModelRun]:
        """Run from C++, on this machine only. A sequence output is flattened to its tensors."""
        files = tuple(self._worker.scratch / f"{n}.tensors" for n in range(len(inputs)))
        job = jobs.ExecuteNatively(program, library, self._kind, needs, inputs, files)
        changed = self._worker.call(job)
        return [ModelRun(tensors.read(f), places) for f, places in zip(files, changed, strict=True)]

    def run_loader(self, job: jobs.RunLoader) -> None:
        """On this machine only."""
        self._worker.call(job)

    def bind_inputs(self, name: str, inputs: Path) -> None:
        self._worker.call(jobs.BindInputs(name, inputs))

    def sample(self, name: str, warm_up_runs: int, runs: int, count: int) -> jobs.Sampled:
        return self._worker.call(jobs.Sample(name, warm_up_runs, runs, count, self._probe()))

    def wait_until_idle(self) -> None:
        self._worker.call(jobs.WaitUntilIdle(self._probe()))

    def list_calls(self, name: str, inputs: Path, with_values: bool) -> list[KernelCall]:
        return self._worker.call(jobs.ListCalls(name, inputs, with_values, self._probe()))

    def time_calls(self, name: str, runs: int) -> list[CallTimes]:
        return self._worker.call(jobs.TimeCalls(name, runs, self._probe()))

    def measure_peaks(self) -> jobs.Peaks | None:
        return self._worker.call(jobs.MeasurePeaks(self._probe()))

    def time_candidate(self, library: Path, arguments: jobs.KernelArguments) -> float:
        return self._worker.call(jobs.TimeCandidate(library, arguments))

    def compare_candidates(self, job: jobs.CompareCandidates) -> list[float] | None:
        return self._worker.call(job)


class Device(Protocol):
    @property
    def shares_this_machine(self) -> bool:
        """Whether its address suggests that it is this machine."""
        ...

    def hold(self, request: LeaseRequest) -> AbstractContextManager[Lease]: ...

    def use(self, request: LeaseRequest, work: Callable[[Lease], T]) -> T:
        """Call `work` with a lease. The reason for each retry is written to the log."""
        ...

    def raise_if_dead(self) -> None: ...

    def close(self) -> None: ...
