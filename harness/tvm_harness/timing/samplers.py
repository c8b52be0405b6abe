"""Takes the turns of TVM's builds in the rounds, on one lease."""

import itertools
import statistics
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

# The layers are timed in some of the rounds, so that they see the same load as the whole.
PROFILE_EVERY, MAX_PROFILED_RUNS = 2, 10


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
    factor = statistics.median(medians) / statistics.median(medians[::PROFILE_EVERY])
    return replace(profile, seconds=[seconds * factor for seconds in profile.seconds])


class SharedLease:
    """One lease for builds with different numbers of threads, since a board has only one."""

    def __init__(self, lease: Lease) -> None:
        self.lease = lease
        self.load = MachineLoad()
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
        self._shared = shared
        self._build = build
        self._turns = itertools.count()
        shared.use_for(build)
        self._timer = Timer(shared.lease, name, build.build.library, build.inputs, shared.load)
        self.seconds, self.fingerprint = self._timer.seconds, self._timer.fingerprint
        self.profiler = Profiler(shared.lease, name, build.inputs)

    def sample(self, pace: Pace, count: int = 1) -> list[float]:
        self._shared.use_for(self._build)
        samples = self._timer.sample(pace, count)
        if next(self._turns) % PROFILE_EVERY == 0:
            self.profiler.add_runs(min(count, MAX_PROFILED_RUNS))
        return samples

    def measure_peaks(self) -> Peaks | None:
        self._shared.use_for(self._build)
        return self._shared.lease.measure_peaks()
