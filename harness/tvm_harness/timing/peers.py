"""Times the peer of a build's back end: by itself, or in the same rounds as the builds."""

import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path

from tvm_harness.core.case import Case
from tvm_harness.core.device import DeviceFingerprint
from tvm_harness.core.layers import Profile
from tvm_harness.core.measurement import PeerTime
from tvm_harness.steps.prepare import PreparedModel
from tvm_harness.steps.session import Session
from tvm_harness.timing.pacing import Pace
from tvm_harness.timing.samplers import MAX_PROFILED_RUNS, PROFILE_EVERY, SharedLease
from tvm_harness.wire.peers import Peer
from tvm_harness.workers.log import Log
from tvm_harness.workers.reference import jobs
from tvm_harness.workers.worker import LazyWorker, WorkerFailed

_ESTIMATES = 3


def peer_run(
    session: Session, case: Case, model: PreparedModel, device: DeviceFingerprint
) -> jobs.PeerRun:
    peer = session.backend_of(case).peer
    return jobs.PeerRun(peer, model.original.path, model.input_sets[0].inputs, device.threads)


def peer_time(peer: Peer, model: PreparedModel, seconds: float) -> PeerTime:
    precision = peer.precision or model.original.info.precision
    return PeerTime(peer.name, peer.device, precision, seconds)


def time_peer_alone(
    session: Session, case: Case, model: PreparedModel, device: DeviceFingerprint, log: Log
) -> PeerTime | None:
    """None if the peer cannot run beside that device, or cannot run the model."""
    is_here = session.devices.is_this_machine(case.device, session.target_of(case))
    if device.emulated or not is_here:
        return None
    job = jobs.TimePeer(peer_run(session, case, model, device))
    # The time is shared by all the levels of this run, but never reused by another run.
    key = (session.run_id, job)
    try:
        with session.reference_worker(log) as worker:
            entry = session.cache.get("peer-times", key, float, lambda _: worker.call(job))
    except WorkerFailed:
        return None
    return peer_time(job.run.peer, model, entry.value)


class PeerSampler:
    def __init__(
        self,
        worker: LazyWorker,
        run: jobs.PeerRun,
        folder: Path,
        wait_until_idle: Callable[[], None],
    ) -> None:
        self._worker, self._run, self._folder = worker, run, folder
        self._wait_until_idle = wait_until_idle
        self._turns = itertools.count()
        wait_until_idle()
        self.seconds = min(worker.call(jobs.SamplePeer(run, 0, 1, _ESTIMATES)))
        worker.call(jobs.ProfilePeer(run, folder, runs=0))

    def sample(self, pace: Pace, count: int = 1) -> list[float]:
        self._wait_until_idle()
        job = jobs.SamplePeer(self._run, pace.warm_up_runs, pace.runs, count)
        samples = self._worker.call(job)
        if next(self._turns) % PROFILE_EVERY == 0:
            runs = min(count, MAX_PROFILED_RUNS)
            self._worker.call(jobs.ProfilePeer(self._run, self._folder, runs))
        return samples

    def profile(self) -> Profile:
        return self._worker.call(jobs.EndProfile(self._run, self._folder))


class PeerSamplers:
    """One for each peer, set of inputs and number of threads."""

    def __init__(self, worker: LazyWorker, folder: Path, is_here: bool) -> None:
        """`is_here` says whether the builds' device is this machine."""
        self._worker, self._folder, self._is_here = worker, folder, is_here
        self.samplers: dict[jobs.PeerRun, PeerSampler] = {}
        self.not_measured: str | None = None

    def add(self, run: jobs.PeerRun, shared: SharedLease) -> None:
        if self.not_measured or run in self.samplers:
            return
        if not self._is_here:
            self.not_measured = (
                f"{run.peer.name} was not timed, because it runs only on this machine"
            )
            return
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        try:
            self.samplers[run] = PeerSampler(self._worker, run, folder, shared.wait_until_idle)
        except WorkerFailed as failed:
            self.not_measured = f"{run.peer.name} was not timed: {failed}"
            self.samplers.clear()

    def profiles(self) -> dict[jobs.PeerRun, Profile]:
        profiles = {}
        for run, sampler in self.samplers.items():
            try:
                profiles[run] = sampler.profile()
            except WorkerFailed as failed:
                self.not_measured = f"{run.peer.name}'s layers were not timed: {failed}"
                return {}
        return profiles
