"""Times the passing builds in interleaved rounds, picks one, and suggests how to speed it up."""

import json
import shlex
from collections.abc import Sequence

from msgspec.structs import replace

from tvm_harness.core.assessment import Advice, Assessment, LevelTrial
from tvm_harness.core.benchmark import BuildTimes, TimedBuild
from tvm_harness.core.case import NATIVE
from tvm_harness.core.measurement import Ratio
from tvm_harness.matrix.target_syntax import parse_target
from tvm_harness.runner.commands import tune_command
from tvm_harness.steps.build import Build
from tvm_harness.steps.conditions import threshold_of
from tvm_harness.steps.failures import step
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import Variation, vary
from tvm_harness.timing.conditions import (
    effective_threshold,
)
from tvm_harness.timing.measuring import measure_builds
from tvm_harness.timing.ratios import interval_of
from tvm_harness.timing.rounds import time_side_by_side
from tvm_harness.timing.samplers import CorrectBuild
from tvm_harness.timing.sampling import RoundLimits
from tvm_harness.timing.summary import summarise
from tvm_harness.workers.log import Log

# Suggest tuning if the build takes more than this many times as long as its peer.
_FAR_BEHIND = 1.5
# A build is not timed if its checked runs were this slow, and this many times the fastest's.
_SLOW_SECONDS, _HOPELESS = 0.1, 5
_MIN_WORTH_TUNING = 1e-4


@step
def time_levels(
    session: Session, found: Assessment, passing: Sequence[Variation], log: Log
) -> Assessment:
    """`passing` has one level per program.

    Among the fastest, the one with the fewest kernels wins.
    """
    behind = _far_behind(passing)
    passing = [each for each in passing if each not in behind]
    builds = [CorrectBuild(each.case, each.model, _build(each)) for each in passing]
    limits = RoundLimits(session.config.project.settings.latency.budget)
    measured = measure_builds(session, builds, limits, log)
    timed = summarise(session, measured, log).builds
    chosen = _choice(session, passing, timed)
    best, build, profile = passing[chosen], timed[chosen], measured[chosen].profile
    times: list[BuildTimes] = [*timed, *(_rough_times(each, build) for each in behind)]
    advice = [_naming_the_cpu(session, best, log), _tuning(session, best, build)]
    return replace(
        found,
        opt_level=best.case.level.short,
        levels=tuple(_with_times(trial, times) for trial in found.levels),
        threads=build.threads,
        processors=build.processors,
        peers=build.peers,
        onnxruntime_seconds=build.onnxruntime_seconds,
        kernels=profile.seconds_by_kernel if profile else {},
        layers=tuple(sorted(build.layers, key=lambda layer: -layer.seconds)),
        advice=tuple(filter(None, advice)),
        warnings=tuple(filter(None, [measured[chosen].warning])),
    )


def _choice(session: Session, passing: Sequence[Variation], timed: Sequence[TimedBuild]) -> int:
    """The index of the build to recommend."""
    seconds = [build.seconds.value for build in timed if build.seconds]
    least = min(seconds)
    most = least * (1 + effective_threshold(threshold_of(session, passing[0].case), least))
    near = [n for n, build in enumerate(timed) if build.standing != "slower" and seconds[n] <= most]
    # Prefer fewer kernels: fusion gains more at real sizes than at the small guessed ones.
    return min(near, key=lambda index: preference(passing[index]))


def _rough_times(behind: Variation, chosen: TimedBuild) -> BuildTimes:
    runs = behind.seen.run_seconds
    return BuildTimes(
        opt_level=behind.case.level.short,
        processors=chosen.processors,
        median_seconds=min(runs),
        seconds=Ratio(min(runs), min(runs), max(runs)),
        standing="slower",
        peers=chosen.peers,
        onnxruntime_seconds=chosen.onnxruntime_seconds,
        is_rough=True,
    )


def _with_times(trial: LevelTrial, times: Sequence[BuildTimes]) -> LevelTrial:
    for each in times:
        if each.opt_level in (trial.opt_level, trial.same_as):
            return trial.with_times(each)
    return trial


def preference(variation: Variation) -> tuple[bool, int]:
    """The order among builds that are equally fast."""
    return not variation.case.level.applies_database, _build(variation).info.kernels


def _far_behind(passing: Sequence[Variation]) -> list[Variation]:
    """The builds that were so slow when they were checked that timing them would waste minutes."""
    least = min(min(each.seen.run_seconds) for each in passing)
    limit = max(_HOPELESS * least, _SLOW_SECONDS)
    return [each for each in passing if min(each.seen.run_seconds) > limit]


def _naming_the_cpu(session: Session, best: Variation, log: Log) -> Advice | None:
    case = best.case
    target = session.target_of(best.case)
    if not target.is_generic or case.target.is_native or case.level.applies_database:
        return None
    text = NATIVE
    if isinstance(case.target.config, dict):
        text = json.dumps(case.target.config | {"kind": NATIVE})
    option = shlex.quote(f"--target={text}")
    if not case.device.is_local:
        generic = f"the target names no CPU, so the code is generic; {option} may make it faster"
        return Advice(generic, was_tried=False)
    named = vary(session, replace(case, target=parse_target(text)))
    if not named.passed:
        return Advice(f"do not name the CPU: {option} gives {named.seen.outcome}", was_tried=True)
    libraries = [_build(each).library for each in (named, best)]
    _, samples = time_side_by_side(session, case, best.model, libraries, log)
    threshold = effective_threshold(threshold_of(session, case), min(samples[0]))
    change = interval_of(*samples)
    verdict = {
        "faster": "name the CPU",
        "slower": "do not name the CPU",
        "tie": "naming the CPU gives no gain",
        "undecided": "whether naming the CPU helps is undecided",
    }[change.difference(threshold)]
    return Advice(f"{verdict}: {option} passes, and takes {change}", was_tried=True)


def _tuning(session: Session, best: Variation, timed: TimedBuild) -> Advice | None:
    ratio = timed.ratio_on_its_device
    is_behind = ratio is None or ratio.value > _FAR_BEHIND
    is_tiny = timed.median_seconds < _MIN_WORTH_TUNING
    if best.case.level.applies_database or is_tiny or not is_behind:
        return None
    case, model = best.case, best.model
    if model.is_symbolic and not case.level.computes_schedules:
        case = replace(case, prepare="fold" if case.prepare else "bind")
    dims = model.sizes.dims | {name: model.dims[name] for name in model.guessed}
    command = tune_command(
        session.config.options, replace(case, sizes=replace(model.sizes, dims=dims))
    )
    return Advice(f"its schedules are untuned; tune them: {command}", was_tried=False)


def _build(variation: Variation) -> Build:
    assert variation.seen.build is not None
    return variation.seen.build
