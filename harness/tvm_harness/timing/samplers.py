"""Takes the turns of TVM's builds and of onnxruntime in the same rounds."""

import itertools
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.core.case import Case
from tvm_harness.core.layers import Profile
from tvm_harness.core.record import Record
from tvm_harness.devices.lease import Lease
from tvm_harness.devices.profiler import Profiler
from tvm_harness.steps.build import Build
from tvm_harness.steps.prepare import PreparedModel
from tvm_harness.timing.pacing import Pace
from tvm_harness.timing.sampling import Rounds
from tvm_harness.timing.timers import MachineLoad, Timer
from tvm_harness.wire.jobs import Peaks
from tvm_harness.workers.reference import jobs
from tvm_harness.workers.worker import LazyWorker, WorkerFailed

# The layers are timed in some of the rounds, so that they see the same load as the whole.
_PROFILE_EVERY, _MAX_PROFILED_RUNS = 2, 10
_ESTIMATES = 3


class CorrectBuild(Record, frozen=True):
    """A build whose outputs have been checked."""

    case: Case
    model: PreparedModel
    build: Build

    @property
    def inputs(self) -> Path:
        return self.model.input_sets[0].inputs

    @property
    def case_as_run(self) -> Case:
        """With only the sizes that apply to its model, for a command that repeats it."""
        return replace(self.case, sizes=self.model.sizes)


def at_the_median(profile: Profile, rounds: Rounds) -> Profile:
    """Correct for how much faster or slower than usual the machine was in the profiled rounds."""
    medians = rounds.medians
    factor = statistics.median(medians) / statistics.median(medians[::_PROFILE_EVERY])
    return replace(profile, seconds=[seconds * factor for seconds in profile.seconds])


class SharedLease:
    """One lease for builds with different numbers of threads, since a board has only one."""

    def __init__(self, lease: Lease) -> None:
        self.lease, self.load = lease, MachineLoad()
        self._threads: int | None = None
        self._may_be_spinning = False

    def use_for(self, build: CorrectBuild) -> None:
        if (threads := build.case.device.threads) and threads != self._threads:
            self.wait_until_idle()
            self._threads = self.lease.set_threads(threads)
        self._may_be_spinning = threads != 1

    def wait_until_idle(self) -> None:
        if self._may_be_spinning:
            self.lease.wait_until_idle()
        self._may_be_spinning = False


class BuildSampler:
    def __init__(self, shared: SharedLease, name: str, build: CorrectBuild) -> None:
        self._shared, self._build, self._turns = shared, build, itertools.count()
        shared.use_for(build)
        self._timer = Timer(shared.lease, name, build.build.library, build.inputs, shared.load)
        self.seconds, self.fingerprint = self._timer.seconds, self._timer.fingerprint
        self.profiler = Profiler(shared.lease, name, build.inputs)

    def sample(self, pace: Pace, count: int = 1) -> list[float]:
        self._shared.use_for(self._build)
        samples = self._timer.sample(pace, count)
        if next(self._turns) % _PROFILE_EVERY == 0:
            self.profiler.add_runs(min(count, _MAX_PROFILED_RUNS))
        return samples

    def measure_peaks(self) -> Peaks | None:
        self._shared.use_for(self._build)
        return self._shared.lease.measure_peaks()


class OnnxruntimeSampler:
    def __init__(
        self,
        worker: LazyWorker,
        run: jobs.OnnxruntimeRun,
        folder: Path,
        wait_until_idle: Callable[[], None],
    ) -> None:
        self._worker, self._run, self._folder = worker, run, folder
        self._wait_until_idle, self._turns = wait_until_idle, itertools.count()
        wait_until_idle()
        self.seconds = min(worker.call(jobs.SampleOnnxruntime(run, 0, 1, _ESTIMATES)))
        worker.call(jobs.ProfileOnnxruntime(run, folder, runs=0))

    def sample(self, pace: Pace, count: int = 1) -> list[float]:
        self._wait_until_idle()
        job = jobs.SampleOnnxruntime(self._run, pace.warm_up_runs, pace.runs, count)
        samples = self._worker.call(job)
        if next(self._turns) % _PROFILE_EVERY == 0:
            runs = min(count, _MAX_PROFILED_RUNS)
            self._worker.call(jobs.ProfileOnnxruntime(self._run, self._folder, runs))
        return samples

    def profile(self) -> Profile:
        return self._worker.call(jobs.EndProfile(self._run, self._folder))


class OnnxruntimeSamplers:
    """onnxruntime, once for each set of inputs and number of threads."""

    def __init__(self, worker: LazyWorker | None, folder: Path) -> None:
        self._worker, self._folder = worker, folder
        self.samplers: dict[jobs.OnnxruntimeRun, OnnxruntimeSampler] = {}
        self.not_measured: str | None = None
        if worker is None:
            self.not_measured = "onnxruntime was not timed, because it runs only on this machine"

    def add(self, run: jobs.OnnxruntimeRun, shared: SharedLease) -> None:
        if self._worker is None or run in self.samplers:
            return
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        try:
            sampler = OnnxruntimeSampler(self._worker, run, folder, shared.wait_until_idle)
            self.samplers[run] = sampler
        except WorkerFailed as failed:
            self.not_measured = f"onnxruntime was not timed: {failed}"
            self._worker = None
            self.samplers.clear()

    def profiles(self) -> dict[jobs.OnnxruntimeRun, Profile]:
        try:
            return {run: sampler.profile() for run, sampler in self.samplers.items()}
        except WorkerFailed as failed:
            self.not_measured = f"onnxruntime's layers were not timed: {failed}"
            return {}
