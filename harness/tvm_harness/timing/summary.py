"""Turns the samples of a model's builds into the figures that `bench` and `assess` report."""

import statistics
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from tvm_harness.core.benchmark import Benchmark, Standing, TimedBuild
from tvm_harness.core.layers import Layer
from tvm_harness.core.measurement import Ratio
from tvm_harness.devices.profiler import CALLS_VARY
from tvm_harness.layers.grouping import layers_of
from tvm_harness.steps.conditions import threshold_of
from tvm_harness.steps.failures import Stop
from tvm_harness.steps.session import Session
from tvm_harness.timing.conditions import effective_threshold
from tvm_harness.timing.layers import layers_not_timed, summarise_graph
from tvm_harness.timing.measuring import Measured
from tvm_harness.timing.medians import median_interval
from tvm_harness.timing.peers import peer_time
from tvm_harness.timing.ratios import interval_of
from tvm_harness.timing.samplers import at_the_median
from tvm_harness.timing.sampling import Rounds
from tvm_harness.wire.peers import GET_THE_GPU_PEER
from tvm_harness.workers.log import Log

RUNS_FOR_P90, RUNS_FOR_P99 = 20, 100
# Above this multiple of its median, too much of a peer's profile is overhead to be taken out.
_MOST_PROFILED = 1.5
_LEAST_PER_NODE = 4e-6
# If the build is this many times slower, no error in the peer's rows can hide where the gap is.
_PLAIN_GAP = 4
_LAYER_TOLERANCE = 0.1


def summarise(session: Session, measured: Sequence[Measured], log: Log) -> Benchmark:
    builds: list[TimedBuild] = []
    lacking: list[str] = []
    for each in measured:
        rivals = [other for other in measured if other.build.case.sizes == each.build.case.sizes]
        standing, ratio = _standing(session, each, rivals)
        build = replace(_with_peer(_figures(each), each), standing=standing, ratio_to_fastest=ratio)
        layers = _layers(session, each, log)
        if isinstance(layers, str):
            lacking.append(layers)
        else:
            build = replace(build, layers=layers)
        lacking += _not_measured(session, each)
        builds.append(build)
    warnings = [*(each.warning for each in measured), *map(_does_not_add_up, builds)]
    return Benchmark(
        builds=tuple(builds),
        not_measured=tuple(dict.fromkeys(lacking)),
        warnings=tuple(dict.fromkeys(filter(None, warnings))),
    )


def _figures(measured: Measured) -> TimedBuild:
    case = measured.build.case
    info = measured.build.build.info
    start = measured.start
    rounds = measured.rounds
    runs = rounds.runs
    quantiles = _quantiles(rounds)
    return TimedBuild(
        id=case.id,
        model=case.model.name,
        target=case.target.text,
        device=case.device.name,
        opt_level=case.level.short,
        sizes=measured.build.model.sizes.label,
        threads=measured.fingerprint.threads,
        processors=measured.fingerprint.processors,
        runs=len(runs),
        median_seconds=_median(rounds),
        median_interval=median_interval(rounds.medians, 0.95),
        p90_seconds=quantiles[90] if len(runs) >= RUNS_FOR_P90 else None,
        p99_seconds=quantiles[99] if len(runs) >= RUNS_FOR_P99 else None,
        quantiles=quantiles,
        runs_per_second=1 / statistics.fmean(runs),
        seconds=interval_of(rounds.means),
        load_seconds=start.load_seconds,
        first_run_seconds=start.first_run_seconds,
        run_memory=start.run_memory,
        peak_memory=start.peak_memory,
        compile_seconds=info.compile_seconds,
        library_bytes=info.library_bytes,
        peaks=measured.peaks,
    )


def _with_peer(build: TimedBuild, measured: Measured) -> TimedBuild:
    if (theirs := _first_peer(measured)) is None:
        return build
    model = measured.build.model
    peers = [peer_time(peer, model, _median(each)) for peer, each in measured.peer_rounds.items()]
    return replace(
        build,
        peers=tuple(peers),
        onnxruntime_seconds=peers[0].seconds,
        onnxruntime_quantiles=_quantiles(theirs),
        ratio_to_onnxruntime=interval_of(measured.rounds.means, theirs.means),
    )


def _first_peer(measured: Measured) -> Rounds | None:
    return next(iter(measured.peer_rounds.values()), None)


def _median(rounds: Rounds) -> float:
    """The runs of one round are not independent, so each round counts once."""
    return statistics.median(rounds.medians)


def _quantiles(rounds: Rounds) -> tuple[float, ...]:
    return tuple(float(f"{q:.5g}") for q in np.percentile(rounds.runs, range(101)))


def _standing(
    session: Session, own: Measured, rivals: Sequence[Measured]
) -> tuple[Standing, Ratio | None]:
    """The fastest build is `quickest` only if every other one is shown to be slower."""
    fastest = min(rivals, key=lambda each: interval_of(each.rounds.means).value)
    if own is fastest:
        others = {_standing(session, each, rivals)[0] for each in rivals if each is not own}
        if "undecided" in others:
            return "undecided", None
        return "tie" if "tie" in others else "quickest", None
    threshold = effective_threshold(threshold_of(session, own.build.case), _median(fastest.rounds))
    ratio = interval_of(own.rounds.means, fastest.rounds.means)
    difference = ratio.difference(threshold)
    return "undecided" if difference == "faster" else difference, ratio


def _layers(session: Session, measured: Measured, log: Log) -> tuple[Layer, ...] | str:
    """The layers, or why there are none."""
    if (ours := measured.profile) is None:
        return layers_not_timed(CALLS_VARY)
    if isinstance(graph := summarise_graph(session, measured.build.model, log), Stop):
        return layers_not_timed(graph.failure.message)
    ours = at_the_median(ours, measured.rounds)
    backend = session.backend_of(measured.build.case)
    if backend.is_asynchronous:
        ours = ours.without_waits(_median(measured.rounds))
    ours = ours.within(_median(measured.rounds))
    # The layers of a build on a GPU have no gap to those of a peer on the CPU.
    is_beside = all(peer.device == backend.processor for peer in measured.peer_rounds)
    theirs = measured.peer_profile if is_beside else None
    if _is_too_fine_to_profile(measured):
        theirs = None
    if theirs and (rounds := _first_peer(measured)):
        theirs = at_the_median(theirs, rounds).adding_up_to(_median(rounds))
    return tuple(layers_of(graph, ours, theirs))


def _is_too_fine_to_profile(measured: Measured) -> bool:
    """Whether the peer's profile shows mostly its profiler, which counts whole microseconds."""
    profile, rounds = measured.peer_profile, _first_peer(measured)
    if profile is None or rounds is None:
        return False
    median, profiled = _median(rounds), sum(at_the_median(profile, rounds).seconds)
    if _median(measured.rounds) > _PLAIN_GAP * median:
        return False
    return profiled > _MOST_PROFILED * median or median < _LEAST_PER_NODE * len(profile.calls)


def _does_not_add_up(build: TimedBuild) -> str | None:
    share = build.layer_seconds / build.median_seconds
    if not build.layers or abs(share - 1) <= _LAYER_TOLERANCE:
        return None
    return f"the layers of {build.id} add up to {share:.0%} of its median, so they are only a guide"


def _not_measured(session: Session, measured: Measured) -> Iterator[str]:
    device = measured.build.case.device
    if measured.fingerprint.emulated:
        yield f"{device.name} is emulated, so its times and rates predict nothing"
    elif measured.peaks is None:
        yield f"the peaks of {device.name} could not be measured"
    if _is_too_fine_to_profile(measured):
        model = measured.build.case.model.name
        yield f"onnxruntime's layers of {model} are too short for its profiler"
    if measured.not_measured:
        yield measured.not_measured
    if session.backend_of(measured.build.case).device_peers and session.peer is None:
        yield f"onnxruntime was not timed on the GPU; {GET_THE_GPU_PEER}"
    if measured.start.run_memory is None:
        yield f"{device.name} does not say how much memory a process uses"
    if not device.is_local:
        yield "over RPC, the load time leaves out the upload, but not the network's round trips"
