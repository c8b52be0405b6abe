"""Times a correct build, and holds it against its baseline."""

import contextlib
import statistics
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.compare.ratios import CHECKPOINTS, quickest, verdict_of_pairs, verdict_of_stored
from tvm_harness.core.case import Case
from tvm_harness.core.device import DeviceFingerprint
from tvm_harness.core.measurement import Baseline, KernelChange, Measurement, Ratio, Verdict
from tvm_harness.core.record import Record
from tvm_harness.core.result import FailureError
from tvm_harness.core.units import format_bytes
from tvm_harness.devices.lease import Lease
from tvm_harness.devices.local import LocalDevice
from tvm_harness.steps.build import Build
from tvm_harness.steps.execute import kernels_not_timed, on_device, request_for, time_kernels
from tvm_harness.steps.failures import Stop, step
from tvm_harness.steps.prepare import PreparedModel
from tvm_harness.steps.session import Session
from tvm_harness.store.baselines import Baselines
from tvm_harness.store.cache import key_of
from tvm_harness.store.files import file_digest
from tvm_harness.suites.latency.sampling import Samples, Timer, sample_alone, sample_in_pairs
from tvm_harness.workers.log import Log
from tvm_harness.workers.reference.jobs import TimeOnnxruntime
from tvm_harness.workers.worker import WorkerFailed

# The cost of calling a model at all differs by about this much from one load to the next.
_MIN_CHANGE_SECONDS = 5e-7
# A library grows by whole pages, which in a tiny one is a large share.
_PAGE_BYTES = 4096
_MAX_KERNELS = 5


class TimingResult(Record, frozen=True):
    measurement: Measurement
    notes: tuple[str, ...]
    warnings: tuple[str, ...]


def baseline_key(model: PreparedModel) -> str:
    """Baselines store it, so it must not change."""
    return key_of(model.original.digest, model.bound.shapes, model.dims)


def machine_for_timing(session: Session, case: Case) -> contextlib.AbstractContextManager[None]:
    is_here = session.devices.is_this_machine(case.device, session.target_of(case))
    return session.machine.alone() if is_here else contextlib.nullcontext()


def effective_threshold(threshold: float, seconds: float) -> float:
    return max(threshold, _MIN_CHANGE_SECONDS / seconds)


def threshold_of(session: Session, case: Case) -> float:
    own = case.model.manifest.latency
    choices = (own.devices.get(case.device.name), own.threshold, case.device.threshold)
    usual = session.config.project.settings.latency.threshold
    return next((choice for choice in choices if choice is not None), usual)


def onnxruntime_seconds(
    session: Session, case: Case, model: PreparedModel, fingerprint: DeviceFingerprint, log: Log
) -> float | None:
    is_here = session.devices.is_this_machine(case.device, session.target_of(case))
    if fingerprint.emulated or not is_here:
        return None
    job = TimeOnnxruntime(model.original.path, model.input_sets[0].inputs, fingerprint.threads)
    # A time is never reused by another run, but one serves all the levels of this one.
    key = (session.run_id, job)
    with contextlib.suppress(WorkerFailed), session.reference_worker(log) as worker:
        return session.cache.get("onnxruntime-times", key, float, lambda _: worker.call(job)).value
    return None


def grown_kernels(before: dict[str, float], after: dict[str, float]) -> tuple[KernelChange, ...]:
    if not before or not after:
        return ()
    growth = {name: seconds - before.get(name, 0) for name, seconds in after.items()}
    worth = 0.02 * sum(gain for gain in growth.values() if gain > 0)
    names = sorted((n for n in growth if growth[n] > worth), key=lambda name: -growth[name])
    return tuple(KernelChange(n, before.get(n), after[n]) for n in names[:_MAX_KERNELS])


class BaselineComparison:
    """One comparison, which may take several leases."""

    def __init__(
        self,
        session: Session,
        case: Case,
        model: PreparedModel,
        build: Build,
        baseline: Baseline | None,
        log: Log,
    ) -> None:
        self._session, self._case, self._log = session, case, log
        self._model, self._build, self._inputs = model, build, model.input_sets[0].inputs
        config = session.config
        self._store, self._settings = Baselines(config.results), config.project.settings.latency
        self._baseline = baseline
        self._threshold = threshold_of(session, case)
        self._old_library = self._store.build(self._baseline) if self._baseline else None
        self._why_stored = "the baseline's build is not in the store"
        self._is_loading_old = False
        self._notes: list[str] = []

    @step
    def take(self) -> TimingResult:
        baseline, (fingerprint, samples), warning = self._baseline, self._sample(), None
        measured = Measurement(
            samples=tuple(samples.new),
            runs_per_sample=samples.runs,
            fingerprint=fingerprint,
            model=baseline_key(self._model),
            library=file_digest(self._build.library),
            onnxruntime_seconds=onnxruntime_seconds(
                self._session, self._case, self._model, fingerprint, self._log
            ),
            verdict=self._mismatch(fingerprint) or Verdict.INCONCLUSIVE,
            threshold=self._threshold,
        )
        if self._session.config.options.update_baseline:
            self._store.keep_build(self._build.library)
            measured = replace(measured, verdict=Verdict.RECORDED)
            # How it stands to the baseline that it replaces is what joins their histories.
            if baseline is not None and samples.old:
                ratio = Ratio(1, 1, 1) if baseline.library == measured.library else samples.ratio
                measured = replace(measured, method="paired", ratio=ratio, baseline=baseline.run)
        elif baseline is not None and samples.verdict is not None:
            measured = self._compared(measured, samples, baseline)
            stored = f"compared with stored samples, since {self._why_stored}"
            warning = stored if measured.method == "stored" else measured.drift_warning
        is_held = measured.method or measured.verdict is Verdict.FINGERPRINT_CHANGED
        if baseline is not None and is_held and baseline.fingerprint != fingerprint:
            note = f"the baseline is of {baseline.fingerprint}, not {fingerprint}"
            self._notes.append(note + "; its build ran here, in turns" * bool(samples.old))
        return TimingResult(measured, tuple(self._notes), (warning,) if warning else ())

    def _compared(self, measured: Measurement, samples: Samples, baseline: Baseline) -> Measurement:
        # A process can be unlucky for its whole life, as with where its buffers lie.
        if samples.verdict is Verdict.INCONCLUSIVE and len(samples.old) == CHECKPOINTS[-1]:
            samples = self._sample()[1]
        if samples.verdict is Verdict.REGRESSED:
            again = self._sample()[1]
            if again.verdict is not Verdict.REGRESSED:
                self._notes.append(f"a slowdown of {samples.ratio} was not confirmed")
                samples = again
        growth, versions = self._growth(baseline), self._session.versions
        has_drift = samples.old and baseline.fingerprint == measured.fingerprint
        return replace(
            measured,
            verdict=Verdict.REGRESSED if growth else samples.verdict or Verdict.INCONCLUSIVE,
            method="paired" if samples.old else "stored",
            ratio=samples.ratio,
            baseline=baseline.run,
            baseline_seconds=statistics.median(baseline.samples),
            baseline_versions={
                name: was
                for name, was in baseline.versions.items()
                if was != versions.get(name, was)
            },
            drift=quickest(samples.old) / quickest(baseline.samples) if has_drift else None,
            growth=growth,
            kernels=self._grown_kernels() if samples.verdict is Verdict.REGRESSED else (),
        )

    def _mismatch(self, fingerprint: DeviceFingerprint) -> Verdict | None:
        if self._baseline is None:
            return Verdict.NO_BASELINE
        if self._baseline.model != baseline_key(self._model):
            return Verdict.MODEL_CHANGED
        was = self._baseline.fingerprint
        # Two builds that run in turns need no stored samples, so another machine serves as well.
        is_alike = (was.machine, was.emulated) == (fingerprint.machine, fingerprint.emulated)
        is_comparable = was == fingerprint or (is_alike and self._old_library is not None)
        return None if is_comparable else Verdict.FINGERPRINT_CHANGED

    def _sample(self) -> tuple[DeviceFingerprint, Samples]:
        """On a new lease, and so in a new process."""
        try:
            return on_device(self._session, self._case, self._log, self._sample_on)
        except (WorkerFailed, FailureError) as error:
            # If it is the device that has failed, the next lease will say so.
            if not self._is_loading_old:
                raise
            self._old_library, self._is_loading_old = None, False
            cause = str(error).strip().splitlines()[-1][:120]
            self._why_stored = f"the baseline's build cannot run ({cause}); try --baseline-python"
            return on_device(self._session, self._case, self._log, self._sample_on)

    def _sample_on(self, lease: Lease) -> tuple[DeviceFingerprint, Samples]:
        session, fingerprint, budget = self._session, lease.fingerprint(), self._settings.budget
        new = Timer(lease, "new", self._build.library, self._inputs)
        self._threshold = effective_threshold(self._threshold, new.seconds)
        if self._baseline is None or self._mismatch(fingerprint):
            return fingerprint, sample_alone(new, budget)
        if self._old_library is None:
            alone = sample_alone(new, budget)
            verdict, ratio = verdict_of_stored(alone.new, self._baseline.samples, self._threshold)
            return fingerprint, replace(alone, verdict=verdict, ratio=ratio)

        def verdict_of(new: list[float], old: list[float], is_last: bool) -> tuple[Verdict, Ratio]:
            return verdict_of_pairs(new, old, self._threshold, session.timed_cases, is_last)

        with self._lease_for_old(lease) as theirs:
            self._is_loading_old = True
            old = Timer(theirs, "old", self._old_library, self._inputs)
            self._is_loading_old = False
            # Half of a lease's time, which leaves room for what came before.
            most = (self._case.device.session_timeout or session.config.limits.seconds) / 2
            return fingerprint, sample_in_pairs(new, old, verdict_of, min(budget, most), most)

    def _lease_for_old(self, lease: Lease) -> contextlib.AbstractContextManager[Lease]:
        """A board has one runtime for both builds. Here, the old one can have its own."""
        session, case = self._session, self._case
        if session.baseline_tvm is None or not case.device.is_local:
            return contextlib.nullcontext(lease)
        self._notes.append(
            f"the baseline's build ran under {session.config.options.baseline_python}"
        )
        device = LocalDevice(session.baseline_tvm, case.device)
        return device.hold(request_for(session, case, self._log))

    def _growth(self, baseline: Baseline) -> tuple[str, ...]:
        build, grown = self._build.info, []
        most_bytes = baseline.library_bytes * (1 + self._settings.size_threshold) + _PAGE_BYTES
        if build.library_bytes > most_bytes:
            sizes = map(format_bytes, (baseline.library_bytes, build.library_bytes))
            grown.append("the library grew from {} to {}".format(*sizes))
        if build.kernels > baseline.kernels * (1 + self._settings.kernel_threshold):
            grown.append(f"the kernel count grew from {baseline.kernels} to {build.kernels}")
        return tuple(grown)

    def _grown_kernels(self) -> tuple[KernelChange, ...]:
        if self._old_library is None:
            return ()
        return grown_kernels(*map(self._kernel_times, (self._old_library, self._build.library)))

    def _kernel_times(self, library: Path) -> dict[str, float]:
        seconds = time_kernels(self._session, self._case, self._model, library, self._log)
        if isinstance(seconds, Stop):
            self._notes.append(kernels_not_timed(seconds.failure.message))
            return {}
        return seconds
