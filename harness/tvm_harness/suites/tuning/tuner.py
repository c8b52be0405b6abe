"""Tunes one case, one trial at a time, and reports on every task."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from msgspec.structs import replace

from tvm_harness.core.case import Case
from tvm_harness.core.errors import InfrastructureError, UsageError
from tvm_harness.core.record import Record
from tvm_harness.core.result import FailureError, Outcome
from tvm_harness.core.tuning_records import TaskReport, TrialFault, TuningInfo, TuningTrial
from tvm_harness.core.units import format_seconds
from tvm_harness.matrix.levels import find_level, with_database
from tvm_harness.steps.build import explain, pipeline_of
from tvm_harness.steps.execute import on_device, request_for
from tvm_harness.steps.failures import Stop, failure_of, step
from tvm_harness.steps.prepare import PreparedModel, prepare
from tvm_harness.steps.session import Session
from tvm_harness.steps.tooling import Tooling, choose_tooling
from tvm_harness.store import files
from tvm_harness.store import tuning_folders as store
from tvm_harness.wire import jobs
from tvm_harness.wire.build_spec import BuildSpec, Linking
from tvm_harness.wire.jobs import Task
from tvm_harness.wire.worker_errors import Cause
from tvm_harness.workers.log import Log
from tvm_harness.workers.worker import Limits, Worker, WorkerFailed

# Trials that a task gets before it counts as having no valid schedule, if the budget allows.
_MAX_FAILED_TRIALS = 4
_MAX_MESSAGE_LENGTH = 200


class Budget(Record, frozen=True):
    """`trials` includes those of earlier runs in the same folder, so that a second run resumes."""

    trials: int | None = None
    trials_per_task: int | None = None
    seconds: float | None = None
    trial_seconds: float = 30


def findings_of(tasks: Sequence[TaskReport]) -> list[str]:
    """Report each task that has no valid schedule, and each crash of the tuner."""
    found = []
    for task in tasks:
        causes = "; ".join(f"{n} in {cause}: {text}" for cause, (n, text) in task.failures.items())
        if not task.valid:
            found.append(f"{task.name} has no valid schedule ({causes})")
        elif "tuner" in task.failures:
            found.append(f"the tuner failed on {task.name}: {task.failures['tuner'][1]}")
    return found


def tuning_case(case: Case, folder: Path, trial_seconds: float) -> Case:
    """Over RPC, only the server's session timeout can stop a candidate that hangs."""
    device = case.device
    if not device.is_local:
        device = replace(device, session_timeout=trial_seconds)
    return replace(case, level=with_database(find_level("tuned", {}), folder), device=device)


class Tuner:
    """Tunes into the database of a `tuning_case`. Its reports are valid however the run ended."""

    def __init__(
        self,
        session: Session,
        case: Case,
        budget: Budget,
        log: Log,
        say: Callable[[str], None] = lambda _: None,
        search: str = "random",
    ) -> None:
        self._session, self._case, self._budget, self._log = session, case, budget, log
        self._folder, self._say, self._search = Path(str(case.level.database)), say, search
        self._worker: Worker | None = None
        self._tasks: list[Task] = []
        self._trials = defaultdict[str, list[TuningTrial]](list)
        self._exhausted: set[str] = set()

    def run(self) -> Stop | None:
        """It stops early if the first trial shows that none can work, or if the device dies."""
        session, case, started = self._session, self._case, time.monotonic()
        tooling = choose_tooling(session, case, to_run=True)
        if isinstance(tooling, Stop):
            return tooling
        model = prepare(session, case, self._log)
        if isinstance(model, Stop):
            return model
        stop = self._tune(model, tooling, started)
        return stop and explain(session, model, stop, self._log)

    def reports(self) -> list[TaskReport]:
        reports = []
        for task in self._tasks:
            trials, failures = self._trials[task.workload], dict[TrialFault, tuple[int, str]]()
            for trial in trials:
                if trial.cause is not None:
                    count, message = failures.get(trial.cause, (0, trial.message))
                    failures[trial.cause] = (count + 1, message)
            valid, is_done = (
                sum(t.seconds is not None for t in trials),
                task.workload in self._exhausted,
            )
            reports.append(
                TaskReport(
                    task.name, task.weight, len(trials), valid, self._best(task), failures, is_done
                )
            )
        return reports

    @step
    def _tune(self, model: PreparedModel, tooling: Tooling, started: float) -> None:
        build_spec, is_checked = self._build_spec(model, tooling), False
        with self._owning_folder(), contextlib.ExitStack() as stack:
            stack.callback(self._close)
            self._open(build_spec)
            while task := self._next(time.monotonic() - started):
                trial, stop = self._try(task, build_spec, tooling.linking)
                if trial is not None:
                    is_checked = is_checked or self._check(trial, stop)
                    self._record(task, trial)

    def _build_spec(self, model: PreparedModel, tooling: Tooling) -> BuildSpec:
        session = self._session
        if session.tvm.pairing_problem:
            raise InfrastructureError(session.tvm.pairing_problem)
        hardware = on_device(session, self._case, self._log, lambda lease: lease.hardware())
        if model.is_symbolic:
            options = " ".join(model.shape_options) or "--shape"
            raise UsageError(
                f"MetaSchedule tunes fixed sizes only; give the real ones in {options}, "
                "or fix those of --dim with --prepare=bind"
            )
        is_cpu = tooling.target["kind"] == "llvm"
        target = ({"num-cores": hardware.threads} if is_cpu else hardware.limits) | tooling.target
        return BuildSpec(model.bound, target, pipeline_of(session, find_level("2", {})))

    def _close(self) -> None:
        if self._worker is not None:
            self._worker.close()
            self._worker = None

    def _owning_folder(self) -> contextlib.AbstractContextManager[Any]:
        self._folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self._folder / ".lock").acquire(timeout=0)
        except Timeout:
            raise UsageError(f"{files.shown(self._folder)}: another run is tuning it") from None
        return lock

    def _open(self, build_spec: BuildSpec) -> Worker:
        """Start the tuner, or start it again after a crash."""
        if self._worker is None:
            self._trials.clear()
            journal = store.open_journal(self._folder)
            for trial in journal:
                self._trials[trial.workload].append(trial)
            self._worker = self._session.tvm.worker(self._log, self._session.config.limits)
            job = jobs.OpenTuner(build_spec, self._folder, self._search, seed=1 + len(journal))
            self._tasks = self._worker.call(job)
        return self._worker

    def _best(self, task: Task) -> float | None:
        return min(
            (t.seconds for t in self._trials[task.workload] if t.seconds is not None), default=None
        )

    def _next(self, spent: float) -> Task | None:
        """Every task gets one trial, whatever the budget.

        Further trials go to the slowest tasks.
        """
        budget, counts = (
            self._budget,
            {task: len(self._trials[task.workload]) for task in self._tasks},
        )
        most = budget.trials_per_task or float("inf")
        live = [t for t in self._tasks if t.workload not in self._exhausted and counts[t] < most]
        if untried := [task for task in live if not counts[task]]:
            return untried[0]
        if sum(counts.values()) >= (budget.trials or float("inf")) or spent >= (
            budget.seconds or float("inf")
        ):
            return None
        if failing := [t for t in live if self._best(t) is None and counts[t] < _MAX_FAILED_TRIALS]:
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
        worker, workload = self._open(build_spec), task.workload
        seen = frozenset(trial.schedule for trial in self._trials[workload])
        file = worker.scratch / "candidate.json"
        try:
            candidate = worker.call(jobs.SampleCandidate(workload, seen, file))
            if candidate is None:
                self._exhausted.add(workload)
                none = TuningTrial(workload, "", None, "tuner", "it gave no candidate")
                return None if seen else none, None
            job = jobs.BuildCandidate(file, build_spec.target, file.with_suffix(".so"), linking)
            timed = self._time(job, candidate)
            self._session.devices.device(self._case.device).raise_if_dead()
            if isinstance(timed, Stop):
                fault, text = _fault_of(timed), timed.failure.first_line[:_MAX_MESSAGE_LENGTH]
                return TuningTrial(workload, candidate.schedule, None, fault, text), timed
            worker.call(jobs.CommitCandidate(workload, timed))
            return TuningTrial(workload, candidate.schedule, timed), None
        except WorkerFailed as failed:
            if failed.worker_error.cause is not None:
                raise
            self._close()
            self._exhausted.add(workload)
            text = failure_of(failed.worker_error).first_line[:_MAX_MESSAGE_LENGTH]
            return TuningTrial(workload, "", None, "tuner", text), None

    @step
    def _time(self, job: jobs.BuildCandidate, candidate: jobs.Candidate) -> float:
        session, case = self._session, self._case
        limits = Limits(self._budget.trial_seconds, session.config.limits.memory, "--trial-timeout")
        with session.tvm.worker(self._log, limits) as builder:
            builder.call(job)
        request = replace(request_for(session, case, self._log), limits=limits)
        device = session.devices.device(case.device)
        return device.use(request, lambda lease: lease.time_candidate(job.library, candidate))

    def _check(self, trial: TuningTrial, stop: Stop | None) -> bool:
        """Use the run's first candidate to check that building, uploading and timing work at all.

        A failure that another schedule might avoid only counts as a failed trial.
        """
        if stop is None or trial.cause == "timeout":
            return trial.cause is None
        failure = stop.failure
        is_shared = trial.cause in ("upload", "load") or failure.stage == "export"
        if is_shared or not failure.outcome.is_defect:
            text = f"the check before tuning failed in {trial.cause}: {failure.message}"
            raise FailureError(replace(failure, message=text))
        alike = sum(t.cause == trial.cause for trials in self._trials.values() for t in trials)
        if alike >= _MAX_FAILED_TRIALS and not any(map(self._best, self._tasks)):
            text = f"every trial so far failed in {trial.cause}: {failure.message}"
            raise FailureError(replace(failure, message=text))
        return False

    def _record(self, task: Task, trial: TuningTrial) -> None:
        store.add_trial(self._folder, trial)
        self._trials[task.workload].append(trial)
        case, tvm = self._case, self._session.tvm.version
        tuned = tuple(each.name for each in self._tasks if self._best(each))
        info = TuningInfo(
            model=case.model.name,
            target=case.target.text,
            device=case.device.name,
            tvm=tvm,
            tuned=tuned,
        )
        store.write_info(self._folder, info)
        done, best = sum(len(self._trials[t.workload]) for t in self._tasks), self._best(task)
        total = f"/{max(self._budget.trials, len(self._tasks))}" if self._budget.trials else ""
        what = format_seconds(trial.seconds) if trial.seconds else f"{trial.cause}: {trial.message}"
        self._say(
            f"[{done}{total}] {task.name}: {what}"
            + (f" (best {format_seconds(best)})" if best else "")
        )


def _fault_of(stop: Stop) -> TrialFault:
    if stop.failure.outcome is Outcome.TIMEOUT or stop.cause is Cause.EXPIRED:
        return "timeout"
    stages: dict[str, TrialFault] = {
        "codegen": "build",
        "export": "build",
        "load": "load",
        "run": "run",
    }
    return stages.get(stop.failure.stage, "upload")
