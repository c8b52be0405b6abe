"""What was observed while running one case."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from tvm_harness.compare.inferred import Coverage
from tvm_harness.core.case import Case
from tvm_harness.core.evidence import Part, Unchecked
from tvm_harness.core.measurement import Measurement
from tvm_harness.core.record import Record
from tvm_harness.core.reference import InputSet
from tvm_harness.core.result import Failure, Outcome
from tvm_harness.core.tuning_records import TunedKernel
from tvm_harness.failures.mismatches import mismatch_of
from tvm_harness.steps.build import Build
from tvm_harness.steps.compare import Comparison
from tvm_harness.steps.execute import Execution
from tvm_harness.steps.failures import Stop
from tvm_harness.steps.prepare import PreparedModel
from tvm_harness.wire.words import plural, some_of

_MAX_NAMED_LAYERS = 4
NOTHING_OFFLOADED = (
    "nothing was offloaded to the target's libraries, so only TVM's kernels are used"
)


class Observation(Record, frozen=True):
    # In the order in which they happened. The first one gives the outcome.
    failures: tuple[Failure, ...] = ()
    model: PreparedModel | None = None
    arch: str = ""
    build: Build | None = None
    # The passes that changed the module, as far as the build got.
    changed_by: tuple[str, ...] = ()
    # One for each input set.
    comparisons: tuple[Comparison, ...] = ()
    # The first input set that failed, and the sets that were skipped for lack of time.
    failing_set: InputSet | None = None
    sets_left_out: tuple[str, ...] = ()
    skipped: tuple[Unchecked, ...] = ()
    # For a build with parallel loops: the most threads with which it was run.
    threads: int | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    tuned_kernels: tuple[TunedKernel, ...] = ()
    unscheduled_share: float | None = None
    # How long each run on the first input set took. It is only a rough guide to the speed.
    run_seconds: tuple[float, ...] = ()

    # Only some suites set these.
    measurement: Measurement | None = None
    inferred_types: Coverage | None = None
    sizes_tried: tuple[str, ...] = ()
    operator: str | None = None
    # The suite whose expectations apply, if this suite only repeated that suite's failure.
    judged_as: str | None = None
    # The case to give to triage, if that is not this one.
    culprit: Case | None = None

    @property
    def failure(self) -> Failure | None:
        return self.failures[0] if self.failures else None

    @property
    def outcome(self) -> Outcome:
        return self.failures[0].outcome if self.failures else Outcome.PASS

    @property
    def error(self) -> float | None:
        return max((each.judgement.error or 0.0 for each in self.comparisons), default=None)

    @property
    def first_mismatch(self) -> Comparison | None:
        return next((each for each in self.comparisons if each.judgement.aspect), None)

    @property
    def unchecked(self) -> tuple[Unchecked, ...]:
        """One output may go uncompared, but a pass needs some value to have been compared."""
        judgements = [each.judgement for each in self.comparisons]
        is_empty = all(each.is_empty for each in judgements)
        reasons = {n: why for each in reversed(judgements) for n, why in each.uncompared.items()}
        outputs = (Unchecked(Part.OUTPUT, name, why, is_empty) for name, why in reasons.items())
        never_compared = (
            Unchecked(Part.OUTPUT, name, lack.reason, lack.is_needed or is_empty)
            for name, lack in (judgements[0].without_values if judgements else {}).items()
            if all(name in each.without_values or name in each.uncompared for each in judgements)
        )
        return (*self.skipped, *outputs, *never_compared)

    def built(self, build: Build) -> "Observation":
        seen = replace(self, build=build, changed_by=build.info.changed_by)
        if (layers := build.info.offloaded) is None:
            return seen
        if not layers:
            return seen.with_remarks(warnings=[NOTHING_OFFLOADED])
        named = some_of(layers, _MAX_NAMED_LAYERS)
        return seen.with_remarks([f"offloaded {plural(len(layers), 'layer')}: {named}"])

    def with_remarks(
        self, notes: Iterable[str] = (), warnings: Iterable[str] = ()
    ) -> "Observation":
        return replace(
            self,
            notes=tuple(dict.fromkeys([*self.notes, *notes])),
            warnings=tuple(dict.fromkeys([*self.warnings, *warnings])),
        )

    def prepared(self, model: PreparedModel) -> "Observation":
        seen = replace(self, model=model, skipped=self.skipped + model.unchecked)
        return seen.with_remarks(model.notes, model.warnings)

    def failed(self, *failures: Failure) -> "Observation":
        return replace(self, failures=self.failures + failures)

    def stopped(self, stop: Stop) -> "Observation":
        return replace(self, changed_by=self.changed_by or stop.changed_by).failed(stop.failure)

    def compared(self, comparisons: tuple[Comparison, ...] | Stop) -> "Observation":
        if isinstance(comparisons, Stop):
            return self.stopped(comparisons)
        seen = replace(self, comparisons=self.comparisons + comparisons)
        for each in comparisons:
            seen = seen.with_remarks(each.judgement.notes, each.warnings)
            if failure := mismatch_of(each.judgement):
                seen = replace(seen, failing_set=seen.failing_set or each.input_set).failed(
                    failure if each is comparisons[0] else failure.at(each.input_set.name)
                )
        return seen

    def executed(
        self,
        input_sets: Sequence[InputSet],
        execution: Execution,
        comparisons: tuple[Comparison, ...] | Stop,
    ) -> "Observation":
        """Add the comparisons, the failure that ended the runs, and the input sets that were
        skipped.
        """
        if execution.stop is not None and not execution.stop.failure.outcome.is_defect:
            return self.stopped(execution.stop)
        seen = self.compared(comparisons)
        at = input_sets[execution.stopped_at]
        seen = seen._with_threads(max((run.threads for _, run in execution.runs), default=0))
        seen = replace(seen, run_seconds=tuple(r.seconds for n, r in execution.runs if n == 0))
        if execution.stop is not None:
            failure = execution.stop.failure
            failure = failure.at(at.name) if execution.stopped_at else failure
            if execution.runs:
                where = (
                    at.mention if execution.stopped_at else "in its second run on the same inputs"
                )
                failure = replace(failure, message=f"{failure.message}\n{where}")
            return replace(seen, failing_set=seen.failing_set or at).failed(failure)
        ran = dict(execution.runs)
        left_out = tuple(each.name for index, each in enumerate(input_sets) if index not in ran)
        why = f"which would have taken too long ({execution.budget_name})"
        note = f"not run with {' or '.join(left_out)}, {why}"
        skipped = tuple(Unchecked(Part.INPUT_SET, name, note, is_needed=True) for name in left_out)
        never_made = (each.name for each in seen.skipped if each.is_needed)
        seen = replace(seen, sets_left_out=(*left_out, *never_made), skipped=seen.skipped + skipped)
        return seen.with_remarks([note] if left_out else [])

    def _with_threads(self, threads: int) -> "Observation":
        why = "its parallel loops ran on one thread, since the device's runtime has no more"
        alone = (Unchecked(Part.THREADS, "1", why),) if threads == 1 else ()
        return replace(self, threads=threads or None, skipped=self.skipped + alone)

    def with_device_reports(self, reports: Sequence[str]) -> "Observation":
        """Add the overruns and races that the device reported. They may also explain a failure."""
        lines = list(dict.fromkeys(reports))
        seen = self.with_remarks(warnings=lines)
        return seen.with_line("\n".join(lines[:3])) if lines and self.outcome.is_defect else seen

    def with_line(self, line: str) -> "Observation":
        """Append a line to the first failure's message."""
        first, *others = self.failures
        return replace(self, failures=(replace(first, message=f"{first.message}\n{line}"), *others))
