"""Times the passing builds in interleaved rounds, picks one, and suggests how to speed it up."""

import json
import shlex
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from tvm_harness.compare.ratios import interval_of, is_slower
from tvm_harness.core.assessment import Advice, Assessment, LevelTrial
from tvm_harness.core.case import NATIVE
from tvm_harness.core.device import DeviceFingerprint
from tvm_harness.core.measurement import Ratio
from tvm_harness.devices.lease import Lease
from tvm_harness.matrix.target_syntax import parse_target
from tvm_harness.runner.commands import tune_command
from tvm_harness.steps.build import Build
from tvm_harness.steps.execute import on_device, time_kernels
from tvm_harness.steps.failures import Stop, step
from tvm_harness.steps.session import Session
from tvm_harness.suites.latency.conditions import (
    effective_threshold,
    machine_for_timing,
    onnxruntime_seconds,
    threshold_of,
)
from tvm_harness.suites.latency.rounds import time_side_by_side
from tvm_harness.triage.variations import Variation, vary
from tvm_harness.workers.log import Log

# Suggest tuning if the build takes more than this many times as long as onnxruntime.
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
    fingerprint, samples = _sample(session, passing, log)
    seconds = [interval_of(each) for each in samples]
    quickest = min(range(len(passing)), key=lambda index: seconds[index].value)
    threshold = effective_threshold(threshold_of(session, passing[0].case), seconds[quickest].value)
    timed, tied = dict[int | str, dict[str, Any]](), []
    for index, each in enumerate(passing):
        ratio = interval_of(samples[index], samples[quickest]) if index != quickest else None
        is_behind = ratio is not None and is_slower(ratio, threshold)
        if not is_behind:
            tied.append(each)
        timed[each.case.level.short] = {
            "seconds": seconds[index],
            "ratio": ratio,
            "standing": "slower" if is_behind else "tie",
            "peak_memory": _peak_memory(session, each, log),
        }
    for each in behind:
        runs = each.seen.run_seconds
        rough = Ratio(min(runs), min(runs), max(runs))
        timed[each.case.level.short] = {"seconds": rough, "standing": "slower", "is_rough": True}
    if len(tied) == 1:
        timed[tied[0].case.level.short]["standing"] = "quickest"

    def with_times(trial: LevelTrial) -> LevelTrial:
        return replace(
            trial, **timed.get(trial.opt_level if trial.same_as is None else trial.same_as, {})
        )

    most = (1 + threshold) * seconds[quickest].value
    near = [each for each, time in zip(passing, seconds, strict=True) if time.value <= most]
    # Prefer fewer kernels: fusion gains more at real sizes than at the small guessed ones.
    best = min((each for each in near if each in tied), key=preference)
    kernels = time_kernels(session, best.case, best.model, _build(best).library, log)
    kernels = {} if isinstance(kernels, Stop) else kernels
    with machine_for_timing(session, best.case):
        theirs = onnxruntime_seconds(session, best.case, best.model, fingerprint, log)
    ours = seconds[passing.index(best)].value
    advice = [_naming_the_cpu(session, best, log), _tuning(session, best, ours, theirs)]
    return replace(
        found,
        opt_level=best.case.level.short,
        levels=tuple(map(with_times, found.levels)),
        threads=fingerprint.threads,
        processors=fingerprint.processors,
        onnxruntime_seconds=theirs,
        kernels=dict(sorted(kernels.items(), key=lambda pair: -pair[1])),
        advice=tuple(filter(None, advice)),
    )


def preference(variation: Variation) -> tuple[bool, int]:
    """The order among builds that are equally fast."""
    return not variation.case.level.applies_database, _build(variation).info.kernels


def _sample(
    session: Session, builds: Sequence[Variation], log: Log
) -> tuple[DeviceFingerprint, list[list[float]]]:
    libraries = [_build(each).library for each in builds]
    return time_side_by_side(session, builds[0].case, builds[0].model, libraries, log)


def _far_behind(passing: Sequence[Variation]) -> list[Variation]:
    """The builds that were so slow when they were checked that timing them would waste minutes."""
    least = min(min(each.seen.run_seconds) for each in passing)
    limit = max(_HOPELESS * least, _SLOW_SECONDS)
    return [each for each in passing if min(each.seen.run_seconds) > limit]


def _peak_memory(session: Session, build: Variation, log: Log) -> int | None:
    """Measured on a new lease, where nothing else has run."""
    inputs = build.model.input_sets[0].inputs

    def work(lease: Lease) -> int | None:
        before = lease.memory()
        lease.load("model", _build(build).library)
        lease.bind_inputs("model", inputs)
        lease.sample("model", 1, 1)
        after = lease.memory()
        return after.peak - before.now if before and after else None

    return on_device(session, build.case, log, work)


def _naming_the_cpu(session: Session, best: Variation, log: Log) -> Advice | None:
    case, target = best.case, session.target_of(best.case)
    if target.kind != "llvm" or "mcpu" in target.config:
        return None
    if case.target.is_native or case.level.applies_database:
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
    generic_samples, samples = _sample(session, [best, named], log)[1]
    threshold = effective_threshold(threshold_of(session, case), min(samples))
    change = interval_of(samples, generic_samples)
    if is_slower(interval_of(generic_samples, samples), threshold):
        return Advice(f"name the CPU: {option} passes, and takes {change}", was_tried=True)
    return Advice(
        f"naming the CPU gives no significant gain: {option} takes {change}", was_tried=True
    )


def _tuning(session: Session, best: Variation, ours: float, theirs: float | None) -> Advice | None:
    is_behind = theirs is None or ours > _FAR_BEHIND * theirs
    if best.case.level.applies_database or not is_behind or ours < _MIN_WORTH_TUNING:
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
