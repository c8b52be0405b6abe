"""Decides whether a build is slower than an older one, for the latency suite and `upgrade`."""

import contextlib
from collections.abc import Callable
from enum import Enum, auto
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.compare.ratios import CHECKPOINTS, verdict_of_pairs, verdict_of_stored
from tvm_harness.core.case import Case
from tvm_harness.core.device import DeviceFingerprint
from tvm_harness.core.measurement import KernelChange, Measurement, Ratio, Verdict
from tvm_harness.core.record import Record
from tvm_harness.core.result import FailureError
from tvm_harness.devices.lease import Lease
from tvm_harness.devices.local import LocalDevice
from tvm_harness.steps.execute import kernel_times, kernels_not_timed, on_device, request_for
from tvm_harness.steps.failures import Stop, step
from tvm_harness.steps.prepare import PreparedModel
from tvm_harness.steps.session import Session
from tvm_harness.store.files import file_digest
from tvm_harness.suites.latency.conditions import baseline_key, effective_threshold, threshold_of
from tvm_harness.suites.latency.sampling import Samples, Timer, sample_alone, sample_in_pairs
from tvm_harness.workers.compiler.environment import TvmEnvironment
from tvm_harness.workers.log import Log
from tvm_harness.workers.worker import WorkerFailed

_MAX_KERNELS = 5


class Confirmation(Enum):
    """How a change must be confirmed.

    A process can be slow for its whole life, for example because of where its buffers were
    allocated. So each confirmation uses a new lease, and with it a new process.
    """

    # For recording a baseline, where the comparison decides nothing.
    NONE = auto()
    # A slowdown must show a second time.
    TWICE = auto()
    # Any change must show in two of three tries. Two TVMs need this, as each has its own process.
    TWO_OF_THREE = auto()


class OldBuild(Record, frozen=True):
    # None if it is no longer stored.
    library: Path | None
    # The TVM that runs it on this machine, if that is not the session's.
    tvm: TvmEnvironment | None = None
    # Of a baseline: its times, which are used if the library cannot be, and its device.
    samples: tuple[float, ...] = ()
    fingerprint: DeviceFingerprint | None = None

    def is_comparable_on(self, device: DeviceFingerprint) -> bool:
        """Stored samples need the same device. A paired comparison only needs to run the build."""
        if (was := self.fingerprint) is None or was == device:
            return True
        is_compatible = (was.machine, was.emulated) == (device.machine, device.emulated)
        return is_compatible and self.library is not None


def confirmed(first: Samples, sample: Callable[[], Samples], how: Confirmation) -> Samples:
    """Sample again as often as the policy needs, and return the samples that decide."""
    if how is Confirmation.NONE or first.verdict is None:
        return first
    if how is Confirmation.TWICE:
        if first.verdict is Verdict.INCONCLUSIVE and len(first.old) == CHECKPOINTS[-1]:
            first = sample()
        if first.verdict is not Verdict.REGRESSED:
            return first
        second = sample()
        if second.verdict is Verdict.REGRESSED:
            return first
        return replace(second, unconfirmed=first.ratio)
    tries = [first]
    while tries[-1].verdict is not Verdict.UNCHANGED and len(tries) < 3:
        tries.append(sample())
    if tries[-1].verdict is Verdict.UNCHANGED:
        return tries[-1]
    median = sorted(tries, key=lambda each: each.ratio.value if each.ratio else 1)[1]
    changes = [each.verdict for each in tries if each.verdict is not Verdict.INCONCLUSIVE]
    is_agreed = len(changes) >= 2 and len(set(changes)) == 1
    return replace(median, verdict=changes[0] if is_agreed else Verdict.INCONCLUSIVE)


class BuildComparison:
    """Times one build, in pairs with the old one if it can. Call it with the machine reserved."""

    def __init__(
        self,
        session: Session,
        case: Case,
        model: PreparedModel,
        library: Path,
        old: OldBuild | None,
        log: Log,
    ) -> None:
        self.notes: list[str] = []
        # Why stored samples were used, if they were.
        self.why_stored = "the baseline's build is not in the store"
        self._session, self._case, self._model, self._log = session, case, model, log
        self._library, self._old = library, old
        self._threshold = threshold_of(session, case)
        self._is_loading_old = False

    def measure(self, confirmation: Confirmation) -> tuple[Measurement, list[float]]:
        """Also returns the old build's samples. With no comparison, there is no ratio."""
        fingerprint, first = self._sample()
        samples = confirmed(first, lambda: self._sample()[1], confirmation)
        if samples.unconfirmed:
            self.notes.append(f"a slowdown of {samples.unconfirmed} was not confirmed")
        is_slow = samples.verdict is Verdict.REGRESSED and confirmation is not Confirmation.NONE
        measured = Measurement(
            samples=tuple(samples.new),
            runs_per_sample=samples.runs,
            fingerprint=fingerprint,
            model=baseline_key(self._model),
            library=file_digest(self._library),
            verdict=samples.verdict or Verdict.INCONCLUSIVE,
            threshold=self._threshold,
            method=samples.verdict and ("paired" if samples.old else "stored"),
            ratio=samples.ratio,
            kernels=self._slower_kernels() if is_slow else (),
        )
        return measured, samples.old

    def _sample(self) -> tuple[DeviceFingerprint, Samples]:
        try:
            return on_device(self._session, self._case, self._log, self._sample_on)
        except (WorkerFailed, FailureError) as error:
            if not (self._is_loading_old and self._old and self._old.samples):
                raise
            # If the device itself has failed, the next lease will report that.
            self._old, self._is_loading_old = replace(self._old, library=None), False
            cause = str(error).strip().splitlines()[-1][:120]
            self.why_stored = f"the baseline's build cannot run ({cause}); try --baseline-python"
            return on_device(self._session, self._case, self._log, self._sample_on)

    def _sample_on(self, lease: Lease) -> tuple[DeviceFingerprint, Samples]:
        session, old, fingerprint = self._session, self._old, lease.fingerprint()
        inputs = self._model.input_sets[0].inputs
        budget = session.config.project.settings.latency.budget
        timer = Timer(lease, "new", self._library, inputs)
        threshold = self._threshold = effective_threshold(self._threshold, timer.seconds)
        if old is None or not old.is_comparable_on(fingerprint):
            return fingerprint, sample_alone(timer, budget)
        if old.library is None:
            alone = sample_alone(timer, budget)
            verdict, ratio = verdict_of_stored(alone.new, old.samples, threshold)
            return fingerprint, replace(alone, verdict=verdict, ratio=ratio)

        def verdict_of(now: list[float], was: list[float], is_last: bool) -> tuple[Verdict, Ratio]:
            return verdict_of_pairs(now, was, threshold, session.timed_cases, is_last)

        with self._lease_for_old(lease) as old_lease:
            self._is_loading_old = True
            old_timer = Timer(old_lease, "old", old.library, inputs)
            self._is_loading_old = False
            # Half of the lease's time, since loading has already used some of it.
            limit = (self._case.device.session_timeout or session.config.limits.seconds) / 2
            samples = sample_in_pairs(timer, old_timer, verdict_of, min(budget, limit), limit)
        return fingerprint, samples

    def _lease_for_old(self, lease: Lease) -> contextlib.AbstractContextManager[Lease]:
        """A board has one runtime for both builds. On this machine, each can have its own."""
        case, tvm = self._case, self._old and self._old.tvm
        if not (tvm and case.device.is_local):
            return contextlib.nullcontext(lease)
        return LocalDevice(tvm, case.device).hold(request_for(self._session, case, self._log))

    def _slower_kernels(self) -> tuple[KernelChange, ...]:
        if self._old is None or (old_library := self._old.library) is None:
            return ()

        def time_both(lease: Lease) -> tuple[KernelChange, ...]:
            with self._lease_for_old(lease) as old_lease:
                before = kernel_times(old_lease, "old", old_library, self._model)
            return _largest_slowdowns(
                before, kernel_times(lease, "new", self._library, self._model)
            )

        changes = step(on_device)(self._session, self._case, self._log, time_both)
        if isinstance(changes, Stop):
            self.notes.append(kernels_not_timed(changes.failure.message))
            return ()
        return changes


def _largest_slowdowns(
    before: dict[str, float], after: dict[str, float]
) -> tuple[KernelChange, ...]:
    if not before or not after:
        return ()
    growth = {name: seconds - before.get(name, 0) for name, seconds in after.items()}
    worth = 0.02 * sum(gain for gain in growth.values() if gain > 0)
    names = sorted((n for n in growth if growth[n] > worth), key=lambda name: -growth[name])
    return tuple(KernelChange(n, before.get(n), after[n]) for n in names[:_MAX_KERNELS])
