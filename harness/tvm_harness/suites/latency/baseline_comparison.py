"""Times a correct build, and compares it with its baseline."""

import statistics
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from tvm_harness.core.case import Case
from tvm_harness.core.measurement import Baseline, Measurement, Ratio, Verdict
from tvm_harness.core.record import Record
from tvm_harness.core.result import BuildInfo
from tvm_harness.core.settings import LatencySettings
from tvm_harness.core.units import format_bytes
from tvm_harness.core.versions import changed_versions
from tvm_harness.steps.build import Build
from tvm_harness.steps.failures import Stop, step
from tvm_harness.steps.prepare import PreparedModel
from tvm_harness.steps.session import Session
from tvm_harness.store.baselines import Baselines
from tvm_harness.suites.latency.replaced_model import output_changes
from tvm_harness.timing.comparison import BuildComparison, Confirmation
from tvm_harness.timing.conditions import baseline_key
from tvm_harness.timing.costs import CompileCost, compile_growth
from tvm_harness.timing.pairs import BuildPair, OldBuild
from tvm_harness.timing.peers import time_peers_alone
from tvm_harness.timing.ratios import quickest
from tvm_harness.workers.log import Log

# A library grows by whole pages, and one page is a large fraction of a tiny library.
_PAGE_BYTES = 4096


class TimingResult(Record, frozen=True):
    measurement: Measurement
    notes: tuple[str, ...]
    warnings: tuple[str, ...]


@step
def compare_with_baseline(
    session: Session,
    case: Case,
    model: PreparedModel,
    build: Build,
    baseline: Baseline | None,
    log: Log,
) -> TimingResult:
    store = Baselines(session.config.results)
    options = session.config.options
    is_replaced = baseline is not None and baseline.model != baseline_key(model)
    old = None
    if baseline is not None:
        stored = (baseline.samples, baseline.run_memory, baseline.fingerprint, baseline.library)
        old = OldBuild(store.build(baseline), session.baseline_tvm, *stored, not is_replaced)
    pair = BuildPair(session, case, model, build.library, old, log)
    comparison = BuildComparison(pair)
    decides = not (options.update_baseline or is_replaced)
    confirmation = Confirmation.TWICE if decides else Confirmation.NONE
    measured, old_samples = comparison.measure(confirmation)
    peers = time_peers_alone(session, case, model, measured.fingerprint, log)
    measured = replace(measured, peers=peers.times, onnxruntime_seconds=peers.first_seconds)
    measured = comparison.with_memory(measured)
    warnings = [peers.warning]
    if is_replaced:
        measured = _beside_the_old_model(pair, measured)
    if options.update_baseline:
        store.keep_build(build.library)
        if is_replaced and measured.ratio:
            comparison.notes += measured.against_the_old_model
        measured = _recorded(measured, None if is_replaced else baseline)
    elif baseline is None:
        measured = replace(measured, verdict=Verdict.NO_BASELINE)
    elif is_replaced:
        if measured.method == "stored":
            warnings.append(f"compared with stored samples, because {comparison.why_stored}")
    elif measured.ratio is None:
        measured = replace(measured, verdict=Verdict.FINGERPRINT_CHANGED)
    else:
        measured = _compared(session, measured, old_samples, build, baseline)
        warnings.append(measured.drift_warning)
        if measured.method == "stored":
            warnings.append(f"compared with stored samples, because {comparison.why_stored}")
        if baseline.fingerprint == measured.fingerprint:
            was = CompileCost(baseline.compile_seconds, baseline.peak_memory)
            warnings += compile_growth(was, CompileCost.of(build.info))
    warnings += comparison.warnings
    notes = [*_notes(session, case, measured, baseline), *comparison.notes]
    return TimingResult(measured, tuple(notes), tuple(filter(None, warnings)))


def _beside_the_old_model(pair: BuildPair, measured: Measurement) -> Measurement:
    """Its ratio is for the person who accepts the new baseline, and decides nothing."""
    changes = {}
    if measured.method == "paired" and pair.old and pair.old.library:
        found = output_changes(pair, pair.old.library)
        changes = {} if isinstance(found, Stop) else found
    return replace(
        measured, verdict=Verdict.MODEL_CHANGED, budget_needed=None, output_changes=changes
    )


def _recorded(measured: Measurement, replaced: Baseline | None) -> Measurement:
    """The ratio to the baseline that it replaces is what links their histories."""
    measured = replace(measured, verdict=Verdict.RECORDED, budget_needed=None, growth=())
    if replaced is None or measured.method is None:
        return replace(measured, method=None, ratio=None, is_identical=False)
    ratio = Ratio(1, 1, 1) if replaced.library == measured.library else measured.ratio
    return replace(measured, ratio=ratio, baseline=replaced.run)


def _compared(
    session: Session,
    measured: Measurement,
    old_samples: Sequence[float],
    build: Build,
    baseline: Baseline,
) -> Measurement:
    growth = _growth(session.config.project.settings.latency, build.info, baseline)
    growth += measured.growth
    has_drift = old_samples and baseline.fingerprint == measured.fingerprint
    changed = changed_versions(baseline.versions, session.versions)
    return replace(
        measured,
        verdict=Verdict.REGRESSED if growth else measured.verdict,
        baseline=baseline.run,
        baseline_seconds=statistics.median(baseline.samples),
        baseline_versions={name: was for name, (was, _) in changed.items()},
        drift=quickest(old_samples) / quickest(baseline.samples) if has_drift else None,
        growth=growth,
    )


def _growth(settings: LatencySettings, build: BuildInfo, baseline: Baseline) -> tuple[str, ...]:
    grown = []
    if build.library_bytes > baseline.library_bytes * (1 + settings.size_threshold) + _PAGE_BYTES:
        sizes = map(format_bytes, (baseline.library_bytes, build.library_bytes))
        grown.append("the library grew from {} to {}".format(*sizes))
    if build.kernels > baseline.kernels * (1 + settings.kernel_threshold):
        grown.append(f"the kernel count grew from {baseline.kernels} to {build.kernels}")
    return tuple(grown)


def _notes(
    session: Session, case: Case, measured: Measurement, baseline: Baseline | None
) -> Iterator[str]:
    is_paired = measured.method == "paired"
    if is_paired and session.baseline_tvm and case.device.is_local:
        yield f"the baseline's build ran under {session.config.options.baseline_python}"
    was_compared = measured.method or measured.verdict is Verdict.FINGERPRINT_CHANGED
    if baseline is not None and was_compared and baseline.fingerprint != measured.fingerprint:
        note = f"the baseline is from {baseline.fingerprint}, not {measured.fingerprint}"
        yield f"{note}; its build was timed here, in pairs" if is_paired else note
