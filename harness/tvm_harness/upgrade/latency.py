"""Times two TVMs' builds of one case in turns."""

import contextlib
import statistics

from msgspec.structs import replace

from tvm_harness.compare.ratios import verdict_of_pairs
from tvm_harness.core.case import Case
from tvm_harness.core.measurement import Measurement, Ratio, Verdict
from tvm_harness.devices.lease import Lease
from tvm_harness.steps.build import Build
from tvm_harness.steps.execute import on_device, request_for, time_kernels
from tvm_harness.steps.failures import Stop, step
from tvm_harness.steps.prepare import PreparedModel
from tvm_harness.steps.session import Session
from tvm_harness.store.files import file_digest
from tvm_harness.suites.latency.baseline_comparison import (
    baseline_key,
    effective_threshold,
    grown_kernels,
    machine_for_timing,
    threshold_of,
)
from tvm_harness.suites.latency.sampling import Timer, sample_in_pairs
from tvm_harness.workers.log import Log

# Two processes can differ by more than the threshold for their whole lives, as by where their
# buffers lie. So a change must show in this many pairs of them.
_PAIRS_OF_PROCESSES = 3


@step
def time_both(
    old: Session,
    new: Session,
    case: Case,
    model: PreparedModel,
    before: Build,
    after: Build,
    log: Log,
) -> Measurement:
    inputs, settings = model.input_sets[0].inputs, new.config.project.settings.latency

    def sample(lease: Lease) -> Measurement:
        # A board has one runtime for both builds. Here, each has its own.
        own = old.devices.device(case.device) if case.device.is_local else None
        with (
            own.hold(request_for(old, case, log))
            if own
            else contextlib.nullcontext(lease) as theirs
        ):
            timers = (
                Timer(lease, "new", after.library, inputs),
                Timer(theirs, "old", before.library, inputs),
            )
            threshold = effective_threshold(threshold_of(new, case), timers[0].seconds)

            def verdict_of(
                now: list[float], was: list[float], is_last: bool
            ) -> tuple[Verdict, Ratio]:
                return verdict_of_pairs(now, was, threshold, new.timed_cases, is_last)

            most = (case.device.session_timeout or new.config.limits.seconds) / 2
            taken = sample_in_pairs(*timers, verdict_of, min(settings.budget, most), most)
        return Measurement(
            samples=tuple(taken.new),
            runs_per_sample=taken.runs,
            fingerprint=lease.fingerprint(),
            model=baseline_key(model),
            library=file_digest(after.library),
            verdict=taken.verdict or Verdict.INCONCLUSIVE,
            threshold=threshold,
            method="paired",
            is_advisory=True,
            ratio=taken.ratio,
            baseline_seconds=statistics.median(taken.old),
            baseline_versions={n: v for n, v in old.versions.items() if v != new.versions.get(n)},
        )

    with machine_for_timing(new, case):
        tries = [on_device(new, case, log, sample)]
        while tries[-1].verdict is not Verdict.UNCHANGED and len(tries) < _PAIRS_OF_PROCESSES:
            tries.append(on_device(new, case, log, sample))
        measured = _settled(tries)
        if measured.verdict is not Verdict.REGRESSED:
            return measured
        was = time_kernels(old, case, model, before.library, log)
        now = time_kernels(new, case, model, after.library, log)
    if isinstance(was, Stop) or isinstance(now, Stop):
        return measured
    return replace(measured, kernels=grown_kernels(was, now))


def _settled(tries: list[Measurement]) -> Measurement:
    """The middle one, if most show a change and none shows its opposite."""
    if tries[-1].verdict is Verdict.UNCHANGED:
        return tries[-1]
    middle = sorted(tries, key=lambda each: each.ratio.value if each.ratio else 1)[len(tries) // 2]
    verdicts = [each.verdict for each in tries if each.verdict is not Verdict.INCONCLUSIVE]
    is_agreed = len(set(verdicts)) == 1 and 2 * len(verdicts) > len(tries)
    return replace(middle, verdict=verdicts[0] if is_agreed else Verdict.INCONCLUSIVE)
