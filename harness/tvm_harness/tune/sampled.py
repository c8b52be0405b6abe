"""The random and the evolutionary search, which sample MetaSchedule's own design spaces."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from tvm_harness.core.case import Case
from tvm_harness.core.errors import UsageError
from tvm_harness.core.tuning_records import SAMPLED_LEVEL, TuningTrial
from tvm_harness.matrix.levels import find_level
from tvm_harness.steps.build import pipeline_of
from tvm_harness.steps.failures import Stop
from tvm_harness.steps.prepare import PreparedModel
from tvm_harness.steps.session import Session
from tvm_harness.store import tuning_folders as store
from tvm_harness.tune.tuning_run import (
    MAX_FAILED_TRIALS,
    Budget,
    TuningRun,
    failed_trial,
    tuner_crash,
)
from tvm_harness.wire import jobs
from tvm_harness.wire.build_spec import BuildSpec, Linking
from tvm_harness.wire.jobs import Task
from tvm_harness.workers.log import Log
from tvm_harness.workers.worker import Worker, WorkerFailed


class Tuner(TuningRun):
    """Tunes the kernels of level 2, one trial at a time."""

    def __init__(
        self,
        session: Session,
        case: Case,
        budget: Budget,
        log: Log,
        say: Callable[[str], None] = lambda _: None,
        search: str = "random",
    ) -> None:
        super().__init__(session, case, budget, log, say)
        self._strategy = search

    def _search(self, model: PreparedModel, target: dict[str, Any], linking: Linking) -> None:
        if model.is_symbolic:
            options = " ".join(model.shape_options) or "--shape"
            raise UsageError(
                f"MetaSchedule tunes fixed sizes only; give the real ones in {options}, "
                "or fix those of --dim with --prepare=bind"
            )
        untuned = replace(self._case, level=find_level(SAMPLED_LEVEL, {}))
        pipeline = pipeline_of(self._session, untuned)
        self._open(build_spec := BuildSpec(model.bound, target, pipeline))
        while task := self._next():
            trial, stop = self._try(task, build_spec, linking)
            if trial is not None:
                self._record(task, trial, stop)
                self._write_info(SAMPLED_LEVEL, self._folder)

    def _open(self, build_spec: BuildSpec) -> Worker:
        """Start the tuner, or start it again after a crash."""
        if self._worker is None:
            self._trials.clear()
            journal = store.open_journal(self._folder)
            for trial in journal:
                if trial.choices is None:
                    self._trials[trial.workload].append(trial)
            self._worker = self._session.tvm.worker(self._log, self._session.config.limits)
            job = jobs.OpenTuner(build_spec, self._folder, self._strategy, seed=1 + len(journal))
            self._tasks = self._worker.call(job)
        return self._worker

    def _best(self, task: Task) -> float | None:
        return min(
            (t.seconds for t in self._trials[task.workload] if t.seconds is not None), default=None
        )

    def _next(self) -> Task | None:
        """Every task gets one trial, whatever the budget. The others go to the slowest tasks."""
        counts = {task: len(self._trials[task.workload]) for task in self._tasks}
        most = self._budget.trials_per_task or float("inf")
        live = [t for t in self._tasks if t.workload not in self._exhausted and counts[t] < most]
        if untried := [task for task in live if not counts[task]]:
            return untried[0]
        if self._is_spent():
            return None
        if failing := [t for t in live if self._best(t) is None and counts[t] < MAX_FAILED_TRIALS]:
            return min(failing, key=lambda task: counts[task])
        # A task with no valid trial yet is assumed to be as slow as the slowest.
        worst = max((self._best(task) or 0 for task in self._tasks), default=0) or 1
        return max(
            live, key=lambda t: t.weight * (self._best(t) or worst) / counts[t], default=None
        )

    def _try(
        self, task: Task, build_spec: BuildSpec, linking: Linking
    ) -> tuple[TuningTrial | None, Stop | None]:
        """Run one trial. There is none if the task has no candidates left."""
        worker = self._open(build_spec)
        workload = task.workload
        seen = frozenset(trial.schedule for trial in self._trials[workload])
        file = worker.scratch / "candidate.json"
        try:
            candidate = worker.call(jobs.SampleCandidate(workload, seen, file))
            if candidate is None:
                self._exhausted.add(workload)
                none = TuningTrial(workload, "", None, "tuner", "it gave no candidate")
                return None if seen else none, None
            job = jobs.BuildCandidate(file, build_spec.target, file.with_suffix(".so"), linking)
            if stop := self._build(job):
                return failed_trial(workload, candidate.schedule, stop), stop
            timed = self._on_device(
                lambda lease: lease.time_candidate(job.library, candidate.arguments)
            )
            if isinstance(timed, Stop):
                return failed_trial(workload, candidate.schedule, timed), timed
            worker.call(jobs.CommitCandidate(workload, timed))
            return TuningTrial(workload, candidate.schedule, timed), None
        except WorkerFailed as failed:
            if failed.worker_error.cause is not None:
                raise
            self._close()
            self._exhausted.add(workload)
            return tuner_crash(workload, failed), None
