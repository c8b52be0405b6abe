"""Times the builds of one model on one device, in interleaved rounds with their peer."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.core.device import DeviceFingerprint
from tvm_harness.core.layers import Profile
from tvm_harness.core.record import Record
from tvm_harness.devices.lease import Lease
from tvm_harness.steps.execute import on_device
from tvm_harness.steps.session import Session
from tvm_harness.timing.conditions import (
    longest_timing,
    machine_for_timing,
)
from tvm_harness.timing.costs import StartUp, start_up
from tvm_harness.timing.peaks import gpu_peaks
from tvm_harness.timing.peers import PeerSamplers, peer_runs, peer_workers
from tvm_harness.timing.samplers import BuildSampler, CorrectBuild, SharedLease
from tvm_harness.timing.sampling import RoundLimits, Rounds, sample_in_rounds
from tvm_harness.wire.jobs import Peaks
from tvm_harness.wire.peers import ONNXRUNTIME_ON_THE_CPU, Peer, PeerRun
from tvm_harness.workers.log import Log

# With several threads, a turn starts with a wait for the last one's, so it must be worth that.
_THREADED_SAMPLE_SECONDS = 0.05


class Measured(Record, frozen=True):
    build: CorrectBuild
    fingerprint: DeviceFingerprint
    rounds: Rounds
    profile: Profile | None
    start: StartUp
    peaks: Peaks | None = None
    # The peer of equal precision comes first.
    peer_rounds: dict[Peer, Rounds] = {}
    peer_profile: Profile | None = None
    # Why the peer or its layers were not timed, and a warning if the machine was busy.
    not_measured: str | None = None
    warning: str | None = None


def measure_builds(
    session: Session, builds: Sequence[CorrectBuild], limits: RoundLimits, log: Log
) -> list[Measured]:
    # The lease must have the GPU if any build needs it, and the most threads.
    case = max(
        (each.case for each in builds),
        key=lambda case: (session.backend_of(case).may_be_absent, case.device.threads or 0),
    )
    most = longest_timing(session, case)
    limits = replace(limits, budget=min(limits.budget, most), most_seconds=most)
    # This may ask the device, which cannot answer while the lease below holds it.
    is_here = session.devices.is_this_machine(case.device, session.target_of(case))
    with (
        machine_for_timing(session, case),
        peer_workers(session, log) as workers,
        session.onnx.temporary_folder() as folder,
    ):
        starts = [_start_up(session, each, log) for each in builds]

        def work(lease: Lease) -> list[Measured]:
            peers = PeerSamplers(session, workers, Path(folder), is_here)
            return _in_rounds(session, SharedLease(lease), peers, builds, starts, limits)

        measured = on_device(session, case, log, work)
        return _with_remaining_peaks(session, measured, log)


def _with_remaining_peaks(session: Session, measured: list[Measured], log: Log) -> list[Measured]:
    """The probe measures only a CPU. Another device's kernels need a lease of their own."""
    peaks: dict[DeviceFingerprint, Peaks | None] = {}
    for each in measured:
        if each.fingerprint.gpu and each.fingerprint not in peaks:
            peaks[each.fingerprint] = gpu_peaks(session, each.build.case, log)
    return [replace(each, peaks=peaks.get(each.fingerprint, each.peaks)) for each in measured]


def _start_up(session: Session, each: CorrectBuild, log: Log) -> StartUp:
    return on_device(
        session, each.case, log, lambda lease: start_up(lease, each.build.library, each.inputs)
    )


def _in_rounds(
    session: Session,
    shared: SharedLease,
    peers: PeerSamplers,
    builds: Sequence[CorrectBuild],
    starts: Sequence[StartUp],
    limits: RoundLimits,
) -> list[Measured]:
    ours: list[BuildSampler] = []
    runs: list[list[PeerRun]] = []
    for number, each in enumerate(builds):
        shared.lease.switch_to(session.target_of(each.case).kind)
        ours.append(BuildSampler(shared, str(number), each))
        device = ours[-1].fingerprint
        runs.append(peer_runs(session, each.case, each.model, device))
        for run in [] if device.emulated else runs[-1]:
            peers.add(run, shared)
    if any(each[0].threads > 1 and each[0].peer == ONNXRUNTIME_ON_THE_CPU for each in runs):
        limits = replace(limits, shortest_sample=_THREADED_SAMPLE_SECONDS)
    cpus = {s.fingerprint: s for s in ours if s.fingerprint.is_real_cpu}
    before = {device: sampler.measure_peaks() for device, sampler in cpus.items()}
    rounds = sample_in_rounds([*ours, *peers.samplers.values()], limits)
    # Load can only lower a peak, and it may have come or gone during the rounds.
    peaks = {device: _highest(before[device], s.measure_peaks()) for device, s in cpus.items()}
    their_rounds = dict(zip(peers.samplers, rounds[len(ours) :], strict=True))
    their_profiles = peers.profiles()
    warning = shared.load.warning(max((s.fingerprint for s in ours), key=lambda d: d.threads))
    return [
        Measured(
            build=build,
            fingerprint=sampler.fingerprint,
            rounds=own,
            profile=sampler.profiler.profile(),
            start=start,
            peaks=peaks.get(sampler.fingerprint),
            peer_rounds={run.peer: their_rounds[run] for run in theirs if run in their_rounds},
            peer_profile=their_profiles.get(theirs[0]),
            not_measured=peers.not_measured,
            warning=warning,
        )
        for build, sampler, own, start, theirs in zip(
            builds, ours, rounds, starts, runs, strict=False
        )
    ]


def _highest(first: Peaks | None, second: Peaks | None) -> Peaks | None:
    if first is None or second is None:
        return first or second
    return Peaks(max(first.operations, second.operations), max(first.bytes, second.bytes))
