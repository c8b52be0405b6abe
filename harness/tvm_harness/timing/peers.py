"""Times the peer of a build's back end: by itself, or in the same rounds as the builds."""

import contextlib
import itertools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from tvm_harness.core.case import Case
from tvm_harness.core.device import DeviceFingerprint
from tvm_harness.core.errors import UsageError
from tvm_harness.core.layers import Profile
from tvm_harness.core.measurement import PeerTime
from tvm_harness.core.record import Record
from tvm_harness.steps.prepare import PreparedModel
from tvm_harness.steps.session import Session
from tvm_harness.timing.pacing import Pace
from tvm_harness.timing.samplers import MAX_PROFILED_RUNS, PROFILE_EVERY, SharedLease
from tvm_harness.wire.peers import ONNXRUNTIME_ON_THE_CPU, Peer, PeerRun, SamplePeer, TimePeer
from tvm_harness.workers import locks
from tvm_harness.workers.log import Log
from tvm_harness.workers.reference import jobs
from tvm_harness.workers.worker import LazyWorker, WorkerFailed

_ESTIMATES = 3
# Several GPUs are timed at once, and their peers must not compete for the CPU.
_PEER_LOCK = "peer-on-the-cpu"


def peer_runs(
    session: Session, case: Case, model: PreparedModel, device: DeviceFingerprint
) -> list[PeerRun]:
    inputs = model.input_sets[0].inputs
    peers = session.peers_of(case)
    return [PeerRun(peer, model.original.path, inputs, device.threads) for peer in peers]


def peer_time(peer: Peer, model: PreparedModel, seconds: float) -> PeerTime:
    own = model.original.info.precision
    precision = peer.precision if peer.precision and own == "float32" else own
    return PeerTime(peer.name, peer.device, precision, seconds)


class PeerWorkers(Record, frozen=True):
    on_the_cpu: LazyWorker
    on_a_gpu: LazyWorker

    def of(self, peer: Peer) -> LazyWorker:
        return self.on_the_cpu if peer == ONNXRUNTIME_ON_THE_CPU else self.on_a_gpu


@contextlib.contextmanager
def peer_workers(session: Session, log: Log) -> Iterator[PeerWorkers]:
    with session.reference_worker(log) as on_the_cpu, session.peer_worker(log) as on_a_gpu:
        yield PeerWorkers(on_the_cpu, on_a_gpu)


def _why_not_timed(session: Session, peer: Peer) -> str | None:
    """None if the peer's Python is usable."""
    if peer == ONNXRUNTIME_ON_THE_CPU or session.peer is None:
        return None
    try:
        session.peer.version_for(peer)
    except UsageError as error:
        return f"{peer.name} was not timed: {error}"
    return None


class PeerTimes(Record, frozen=True):
    times: tuple[PeerTime, ...] = ()
    # Why a peer that the user asked for was not timed.
    warning: str | None = None

    @property
    def first_seconds(self) -> float | None:
        return self.times[0].seconds if self.times else None


def time_peers_alone(
    session: Session, case: Case, model: PreparedModel, device: DeviceFingerprint, log: Log
) -> PeerTimes:
    """There are no times if a peer cannot run beside that device, or cannot run the model."""
    is_here = session.devices.is_this_machine(case.device, session.target_of(case))
    if device.emulated or not is_here:
        return PeerTimes()
    times = []
    with peer_workers(session, log) as workers:
        for run in peer_runs(session, case, model, device):
            if problem := _why_not_timed(session, run.peer):
                return PeerTimes(warning=problem)
            try:
                seconds = _time_once_in_a_run(session, workers.of(run.peer), TimePeer(run))
            except WorkerFailed as failed:
                if run.peer == ONNXRUNTIME_ON_THE_CPU:
                    return PeerTimes()
                return PeerTimes(warning=f"{run.peer.name} was not timed: {failed}")
            times.append(peer_time(run.peer, model, seconds))
    return PeerTimes(tuple(times))


def _time_once_in_a_run(session: Session, worker: LazyWorker, job: TimePeer) -> float:
    """The time is shared by all the levels of this run, but never reused by another run."""
    key = (session.run_id, job)
    with (
        locks.held(_PEER_LOCK)
        if job.run.peer == ONNXRUNTIME_ON_THE_CPU
        else contextlib.nullcontext()
    ):
        return session.cache.get("peer-times", key, float, lambda _: worker.call(job)).value


class PeerSampler:
    def __init__(
        self,
        worker: LazyWorker,
        run: PeerRun,
        folder: Path,
        wait_until_idle: Callable[[], None],
    ) -> None:
        self._worker, self._run, self._folder = worker, run, folder
        self._wait_until_idle = wait_until_idle
        self._turns = itertools.count()
        wait_until_idle()
        self.seconds = min(worker.call(SamplePeer(run, 0, 1, _ESTIMATES)))
        # On a GPU, onnxruntime's profiler gives a node only the time of launching it.
        self.is_profiled = run.peer == ONNXRUNTIME_ON_THE_CPU
        if self.is_profiled:
            worker.call(jobs.ProfilePeer(run, folder, runs=0))

    def sample(self, pace: Pace, count: int = 1) -> list[float]:
        self._wait_until_idle()
        job = SamplePeer(self._run, pace.warm_up_runs, pace.runs, count)
        samples = self._worker.call(job)
        if self.is_profiled and next(self._turns) % PROFILE_EVERY == 0:
            runs = min(count, MAX_PROFILED_RUNS)
            self._worker.call(jobs.ProfilePeer(self._run, self._folder, runs))
        return samples

    def profile(self) -> Profile:
        return self._worker.call(jobs.EndProfile(self._run, self._folder))


class PeerSamplers:
    """One for each peer, set of inputs and number of threads."""

    def __init__(self, session: Session, workers: PeerWorkers, folder: Path, is_here: bool) -> None:
        """`is_here` says whether the builds' device is this machine."""
        self._session, self._workers = session, workers
        self._folder, self._is_here = folder, is_here
        self.samplers: dict[PeerRun, PeerSampler] = {}
        self.not_measured: str | None = None

    def add(self, run: PeerRun, shared: SharedLease) -> None:
        if self.not_measured or run in self.samplers:
            return
        if not self._is_here:
            self.not_measured = (
                f"{run.peer.name} was not timed, because it runs only on this machine"
            )
            return
        if problem := _why_not_timed(self._session, run.peer):
            self.not_measured = problem
            return
        worker = self._workers.of(run.peer)
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        try:
            self.samplers[run] = PeerSampler(worker, run, folder, shared.wait_until_idle)
        except WorkerFailed as failed:
            self.not_measured = f"{run.peer.name} was not timed: {failed}"
            self.samplers.clear()
        if run.peer != ONNXRUNTIME_ON_THE_CPU:
            shared.load.expect_a_peer_on_the_gpu()

    def profiles(self) -> dict[PeerRun, Profile]:
        profiles = {}
        for run, sampler in self.samplers.items():
            if not sampler.is_profiled:
                continue
            try:
                profiles[run] = sampler.profile()
            except WorkerFailed as failed:
                self.not_measured = f"{run.peer.name}'s layers were not timed: {failed}"
                return {}
        return profiles
