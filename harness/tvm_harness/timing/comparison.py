"""Decides whether a build is slower than an older one, for the latency suite and `upgrade`."""

from collections.abc import Callable
from enum import Enum, auto

from msgspec.structs import replace

from tvm_harness.core.device import DeviceFingerprint
from tvm_harness.core.measurement import Measurement, Ratio, Verdict
from tvm_harness.core.result import FailureError
from tvm_harness.devices.lease import Lease
from tvm_harness.steps.conditions import threshold_of
from tvm_harness.steps.execute import on_device
from tvm_harness.store.files import file_digest
from tvm_harness.timing.conditions import (
    baseline_key,
    effective_threshold,
    longest_timing,
)
from tvm_harness.timing.costs import with_run_memory
from tvm_harness.timing.pairs import BuildPair
from tvm_harness.timing.ratios import (
    CHECKPOINTS,
    pairs_needed,
    verdict_of_pairs,
    verdict_of_stored,
)
from tvm_harness.timing.sampling import Samples, sample_alone, sample_in_pairs
from tvm_harness.timing.slowdowns import with_grown_layers
from tvm_harness.timing.timers import MachineLoad, Timer
from tvm_harness.workers.worker import WorkerFailed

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

    def __init__(self, pair: BuildPair) -> None:
        self.notes: list[str] = []
        self.warnings: list[str] = []
        # Why stored samples were used, if they were.
        self.why_stored = "the baseline's build is not in the store"
        self._digest = file_digest(pair.library)
        old = pair.old
        old_digest = old and (old.digest or (old.library and file_digest(old.library)))
        self._is_identical = old_digest == self._digest and not pair.has_two_runtimes
        if old and self._is_identical:
            pair = replace(pair, old=replace(old, library=pair.library))
        self._pair = pair
        self._load = MachineLoad(leases=2 if pair.has_two_runtimes else 1)
        self._threshold = threshold_of(pair.session, pair.case)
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
            model=baseline_key(self._pair.model),
            library=self._digest,
            verdict=samples.verdict or Verdict.INCONCLUSIVE,
            threshold=self._threshold,
            method=samples.verdict and ("paired" if samples.old else "stored"),
            ratio=samples.ratio,
            is_identical=self._is_identical and samples.ratio is not None,
            budget_needed=self._budget_needed(samples),
        )
        if measured.verdict is Verdict.REGRESSED and confirmation is not Confirmation.NONE:
            measured = with_grown_layers(self._pair, measured, self.notes.append)
        return measured, samples.old

    def with_memory(self, measured: Measurement) -> Measurement:
        """Call it after `measure`, which finds out whether the old build can run."""
        return with_run_memory(self._pair, measured, self.notes.append)

    def _budget_needed(self, samples: Samples) -> float | None:
        if samples.verdict is not Verdict.INCONCLUSIVE or not samples.old:
            return None
        cases = self._pair.session.timed_cases
        pairs = pairs_needed(samples.new, samples.old, self._threshold, cases)
        return pairs and _BUDGET_MARGIN * pairs * samples.spent_seconds / len(samples.new)

    def _sample(self) -> tuple[DeviceFingerprint, Samples]:
        pair = self._pair
        try:
            return on_device(pair.session, pair.case, pair.log, self._sample_on)
        except (WorkerFailed, FailureError) as error:
            if not (self._is_loading_old and pair.old and pair.old.samples):
                raise
            # If the device itself has failed, the next lease will report that.
            self._pair = replace(pair, old=replace(pair.old, library=None))
            self._is_loading_old = False
            cause = str(error).strip().splitlines()[-1][:120]
            self.why_stored = f"the baseline's build cannot run ({cause})"
            if pair.old.is_of_this_model:
                self.why_stored += "; try --baseline-python"
            return on_device(pair.session, pair.case, pair.log, self._sample_on)

    def _sample_on(self, lease: Lease) -> tuple[DeviceFingerprint, Samples]:
        pair = self._pair
        session, old = pair.session, pair.old
        budget = session.config.project.settings.latency.budget
        timer = Timer(lease, "new", pair.library, pair.inputs, self._load)
        fingerprint = timer.fingerprint
        threshold = self._threshold = effective_threshold(self._threshold, timer.seconds)
        if old is None or not old.is_comparable_on(fingerprint):
            return fingerprint, sample_alone(timer, budget)
        if self._is_identical:
            alone = sample_alone(timer, budget)
            same = Ratio(1, 1, 1)
            return fingerprint, replace(alone, old=alone.new, verdict=Verdict.UNCHANGED, ratio=same)
        if old.library is None:
            alone = sample_alone(timer, budget)
            verdict, ratio = verdict_of_stored(alone.new, old.samples, threshold)
            return fingerprint, replace(alone, verdict=verdict, ratio=ratio)

        def verdict_of(now: list[float], was: list[float], is_last: bool) -> tuple[Verdict, Ratio]:
            return verdict_of_pairs(now, was, threshold, session.timed_cases, is_last)

        with pair.lease_for_old(lease) as old_lease:
            self._is_loading_old = True
            old_timer = Timer(old_lease, "old", old.library, pair.inputs, self._load)
            self._is_loading_old = False
            limit = longest_timing(session, pair.case)
            samples = sample_in_pairs(timer, old_timer, verdict_of, min(budget, limit), limit)
        return fingerprint, samples
