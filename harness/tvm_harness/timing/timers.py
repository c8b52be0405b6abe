"""Takes samples of a loaded build, and notices if the device is busy meanwhile."""

import math
from pathlib import Path

from tvm_harness.core.device import DeviceFingerprint
from tvm_harness.devices.lease import Lease
from tvm_harness.timing.pacing import Pace
from tvm_harness.wire.jobs import Sampled
from tvm_harness.wire.words import plural

_WARM_UP_SECONDS, _WARM_UP_SAMPLES = 0.05, 5
# The machine is busy if a model waits for a core, or other threads occupy its cores, this much.
_BUSY_WAITING, _BUSY_CORES = 0.1, 0.25
# For less of the time than this, the other process may be an earlier worker that is still exiting.
_SHARED_GPU = 0.2


class MachineLoad:
    """What else the device did during the samples."""

    def __init__(self, leases: int = 1) -> None:
        """The idle threads of each further lease keep spinning, and are not other programs."""
        self._leases = self._gpu_processes = leases
        self._seconds = self._waited = self._others = self._gpu_shared = 0.0

    def expect_a_peer_on_the_gpu(self) -> None:
        self._gpu_processes = self._leases + 1

    def add(self, sampled: Sampled, runs: int, threads: int) -> None:
        seconds = sum(sampled.seconds) * runs
        self._seconds += seconds
        self._waited += min(sampled.waited_seconds, seconds)
        own = 1 + self._leases * (threads - 1)
        self._others += max(sampled.runnable - own, 0) * seconds
        if sampled.gpu_processes > self._gpu_processes:
            self._gpu_shared += seconds

    def warning(self, device: DeviceFingerprint) -> str | None:
        if not self._seconds:
            return None
        if self._gpu_shared >= _SHARED_GPU * self._seconds:
            return (
                "another program was using the GPU, so its times may be too long; "
                "nvidia-smi lists the programs"
            )
        waiting = self._waited / self._seconds
        others = self._others / self._seconds
        if waiting >= _BUSY_WAITING:
            cause = f"the model waited for a core about {round(waiting, 1):.0%} of the time"
            if device.threads > device.cores:
                return f"{cause}: it has {device.threads} threads on {plural(device.cores, 'core')}"
            return f"the machine was busy: {cause}, so its times are too long"
        if others >= max(_BUSY_CORES * device.cores, 0.5):
            cause = f"other programs used about {min(math.ceil(others - 0.25), device.cores)}"
            return (
                f"the machine was busy: {cause} of its {device.cores} cores, "
                "so its times may be too long"
            )
        return None


class Timer:
    """One build, loaded and warm."""

    def __init__(
        self, lease: Lease, name: str, library: Path, inputs: Path, load: MachineLoad | None = None
    ) -> None:
        self._lease = lease
        self._name = name
        self._load = load or MachineLoad()
        self.fingerprint = lease.fingerprint()
        lease.load(name, library)
        lease.bind_inputs(name, inputs)
        # Roughly how long one run takes on an idle machine. The first run also allocates memory.
        self.seconds = min(self._estimate(1), self._estimate(1))
        if self.seconds < _WARM_UP_SECONDS:
            runs = math.ceil(_WARM_UP_SECONDS / _WARM_UP_SAMPLES / self.seconds)
            self.seconds = min(self._estimate(runs) for _ in range(_WARM_UP_SAMPLES))

    def sample(self, pace: Pace, count: int = 1) -> list[float]:
        taken = self._lease.sample(self._name, pace.warm_up_runs, pace.runs, count)
        self._load.add(taken, pace.runs, self.fingerprint.threads)
        return [float(f"{seconds:.5g}") for seconds in taken.seconds]

    def _estimate(self, runs: int) -> float:
        taken = self._lease.sample(self._name, 0, runs, 1)
        (seconds,) = taken.seconds
        # The wait is counted a little before and after the sample too, so it can exceed it.
        waited = taken.waited_seconds / runs
        return seconds - waited if waited < 0.98 * seconds else seconds
