"""Decides whether a build is slower than an older one, for the latency suite and `upgrade`."""

import contextlib
from collections.abc import Callable
from enum import Enum, auto
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.compare.ratios import (
    CHECKPOINTS,
    pairs_needed,
    verdict_of_pairs,
    verdict_of_stored,
)
from tvm_harness.core.case import Case
from tvm_harness.core.device import DeviceFingerprint
from tvm_harness.core.layers import Profile
from tvm_harness.core.measurement import Measurement, Ratio, Verdict
from tvm_harness.core.record import Record
from tvm_harness.core.result import FailureError
from tvm_harness.devices.lease import Lease
from tvm_harness.devices.local import LocalDevice
from tvm_harness.layers.grouping import grown_layers
from tvm_harness.steps.execute import on_device, request_for
from tvm_harness.steps.failures import Stop, step
from tvm_harness.steps.prepare import PreparedModel
from tvm_harness.steps.session import Session
from tvm_harness.store.files import file_digest
from tvm_harness.suites.latency.conditions import (
    baseline_key,
    effective_threshold,
    longest_timing,
    threshold_of,
)
from tvm_harness.suites.latency.costs import memory_growth, start_up
from tvm_harness.suites.latency.profiling import (
    CALLS_VARY,
    Profiler,
    layers_not_timed,
    summarise_graph,
)
from tvm_harness.suites.latency.sampling import Samples, sample_alone, sample_in_pairs
from tvm_harness.suites.latency.slowdowns import grown_kernels, profile_in_turns
from tvm_harness.suites.latency.timers import MachineLoad, Timer
from tvm_harness.workers.compiler.environment import TvmEnvironment
from tvm_harness.workers.log import Log
from tvm_harness.workers.worker import WorkerFailed

_MAX_LAYERS = 5
# An estimate of the budget comes from few pairs, so leave some room.
_BUDGET_MARGIN = 1.25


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
    # Of a baseline: its times and its memory, which are used if the library cannot be, its device,
    # and the digest of its library.
    samples: tuple[float, ...] = ()
    run_memory: int | None = None
    fingerprint: DeviceFingerprint | None = None
    digest: str | None = None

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
        self.warnings: list[str] = []
        # Why stored samples were used, if they were.
        self.why_stored = "the baseline's build is not in the store"
        self._session, self._case, self._model, self._log = session, case, model, log
        self._library, self._digest = library, file_digest(library)
        self._inputs, self._load = model.input_sets[0].inputs, MachineLoad()
        # A board has one runtime for both builds. On this machine, each can have its own.
        self._old_tvm = old.tvm if old and case.device.is_local else None
        old_digest = old and (old.digest or (old.library and file_digest(old.library)))
        self._is_identical = old_digest == self._digest and self._old_tvm is None
        self._old = replace(old, library=library) if old and self._is_identical else old
        self._threshold = threshold_of(session, case)
        self._is_loading_old = False

    def measure(self, confirmation: Confirmation) -> tuple[Measurement, list[float]]:
        """Also returns the old build's samples. With no comparison, there is no ratio."""
        fingerprint, first = self._sample()
        samples = confirmed(first, lambda: self._sample()[1], confirmation)
        if samples.unconfirmed:
            self.notes.append(f"a slowdown of {samples.unconfirmed} was not confirmed")
        self.warnings += filter(None, [self._load.warning(fingerprint)])
        measured = Measurement(
            samples=tuple(samples.new),
            runs_per_sample=samples.runs,
            fingerprint=fingerprint,
            model=baseline_key(self._model),
            library=self._digest,
            verdict=samples.verdict or Verdict.INCONCLUSIVE,
            threshold=self._threshold,
            method=samples.verdict and ("paired" if samples.old else "stored"),
            ratio=samples.ratio,
            is_identical=self._is_identical and samples.ratio is not None,
            budget_needed=self._budget_needed(samples),
        )
        return measured, samples.old

    def with_grown_layers(self, measured: Measurement) -> Measurement:
        """Explain a slowdown. Any other measurement is returned as it is."""
        old = self._old and self._old.library
        if measured.verdict is not Verdict.REGRESSED or not old:
            return measured

        def profile_both(lease: Lease) -> list[Profile | None]:
            with self._lease_for_old(lease) as old_lease:
                old_lease.load("old", old)
                lease.load("new", self._library)
                sides = ((old_lease, "old"), (lease, "new"))
                return profile_in_turns([Profiler(*side, self._inputs) for side in sides])

        profiles = step(on_device)(self._session, self._case, self._log, profile_both)
        if isinstance(profiles, Stop):
            self.notes.append(layers_not_timed(profiles.failure.message))
            return measured
        before, after = profiles
        if before is None or after is None:
            self.notes.append(layers_not_timed(CALLS_VARY))
            return measured
        measured = replace(measured, kernels=grown_kernels(before, after))
        if isinstance(graph := summarise_graph(self._session, self._model, self._log), Stop):
            self.notes.append(layers_not_timed(graph.failure.message))
            return measured
        return replace(measured, layers=tuple(grown_layers(graph, before, after)[:_MAX_LAYERS]))

    def with_memory(self, measured: Measurement) -> Measurement:
        """Add the memory of a run, and its growth since the old build. Call it after `measure`."""
        if measured.fingerprint.emulated:
            return measured  # the figure would include the emulator's own memory
        old, now = self._old, self._run_memory(self._library, None)
        measured = replace(measured, run_memory=now)
        if old is None or measured.ratio is None or self._is_identical:
            return measured
        threshold = self._session.config.project.settings.latency.memory_threshold
        was = old.run_memory if old.fingerprint == measured.fingerprint else None
        # The stored figure may be from another runtime, so it only decides if nothing else can.
        if old.library and (was is None or memory_growth(was, now, threshold)):
            was = self._run_memory(old.library, self._old_tvm)
        if was is None or now is None:
            self.notes.append("the memory of a run was not compared, as one side's is unknown")
        elif memory_growth(was, now, threshold):
            # A GPU's figure includes other programs, so a growth must show twice.
            now = min(now, self._run_memory(self._library, None) or now)
        growth = tuple(filter(None, [memory_growth(was, now, threshold)]))
        return replace(measured, run_memory=now, growth=growth)

    def _run_memory(self, library: Path, tvm: TvmEnvironment | None) -> int | None:
        session, case = self._session, self._case
        device = LocalDevice(tvm, case.device) if tvm else session.devices.device(case.device)
        request = request_for(session, case, self._log)
        return device.use(request, lambda lease: start_up(lease, library, self._inputs)).run_memory

    def _budget_needed(self, samples: Samples) -> float | None:
        if samples.verdict is not Verdict.INCONCLUSIVE or not samples.old:
            return None
        pairs = pairs_needed(samples.new, samples.old, self._threshold, self._session.timed_cases)
        return pairs and _BUDGET_MARGIN * pairs * samples.spent_seconds / len(samples.new)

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
        session, old = self._session, self._old
        budget = session.config.project.settings.latency.budget
        timer = Timer(lease, "new", self._library, self._inputs, self._load)
        fingerprint = timer.fingerprint
        threshold = self._threshold = effective_threshold(self._threshold, timer.seconds)
        if old is None or not old.is_comparable_on(fingerprint):
            return fingerprint, sample_alone(timer, budget)
        if self._is_identical:
            alone, same = sample_alone(timer, budget), Ratio(1, 1, 1)
            return fingerprint, replace(alone, old=alone.new, verdict=Verdict.UNCHANGED, ratio=same)
        if old.library is None:
            alone = sample_alone(timer, budget)
            verdict, ratio = verdict_of_stored(alone.new, old.samples, threshold)
            return fingerprint, replace(alone, verdict=verdict, ratio=ratio)

        def verdict_of(now: list[float], was: list[float], is_last: bool) -> tuple[Verdict, Ratio]:
            return verdict_of_pairs(now, was, threshold, session.timed_cases, is_last)

        with self._lease_for_old(lease) as old_lease:
            self._is_loading_old = True
            old_timer = Timer(old_lease, "old", old.library, self._inputs, self._load)
            self._is_loading_old = False
            limit = longest_timing(session, self._case)
            samples = sample_in_pairs(timer, old_timer, verdict_of, min(budget, limit), limit)
        return fingerprint, samples

    def _lease_for_old(self, lease: Lease) -> contextlib.AbstractContextManager[Lease]:
        if self._old_tvm is None:
            return contextlib.nullcontext(lease)
        request = request_for(self._session, self._case, self._log)
        return LocalDevice(self._old_tvm, self._case.device).hold(request)
