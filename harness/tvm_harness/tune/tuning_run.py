"""What every search shares: the budget, the folder, the journal of trials and the reports."""

import contextlib
import math
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout
from msgspec.structs import replace

from tvm_harness.core.case import Case
from tvm_harness.core.errors import InfrastructureError, UsageError
from tvm_harness.core.record import Record, key_of
from tvm_harness.core.result import FailureError, Outcome
from tvm_harness.core.tuning_records import (
    SAMPLED_LEVEL,
    TaskReport,
    TrialFault,
    TuningInfo,
    TuningTrial,
)
from tvm_harness.core.units import format_seconds
from tvm_harness.devices.fingerprint import fingerprint_of
from tvm_harness.devices.lease import Lease
from tvm_harness.matrix.levels import TUNED, find_level, with_database
from tvm_harness.steps.backends.toolkit import Tooling
from tvm_harness.steps.build import explain
from tvm_harness.steps.execute import on_device, request_for
from tvm_harness.steps.failures import Stop, failure_of, step
from tvm_harness.steps.prepare import PreparedModel, prepare
from tvm_harness.steps.session import Session
from tvm_harness.steps.tooling import choose_tooling
from tvm_harness.store import files
from tvm_harness.store import tuning_folders as store
from tvm_harness.timing.turns import turn_to_time
from tvm_harness.wire import jobs
from tvm_harness.wire.build_spec import Linking
from tvm_harness.wire.job import Job
from tvm_harness.wire.jobs import Task
from tvm_harness.wire.worker_errors import Cause
from tvm_harness.workers.log import Log
from tvm_harness.workers.worker import Limits, Worker, WorkerFailed

T = TypeVar("T")
# Trials that a task gets before it counts as having no valid schedule, if the budget allows.
MAX_FAILED_TRIALS = 4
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
        elif "wrong outputs" in task.failures:
            changes = task.failures["wrong outputs"][1]
            found.append(
                f"a schedule of {task.name} gave wrong outputs, and was dropped: {changes}"
            )
        elif "tuner" in task.failures:
            found.append(f"the tuner failed on {task.name}: {task.failures['tuner'][1]}")
    return found


def tuning_case(case: Case, folder: Path, trial_seconds: float, start: str = SAMPLED_LEVEL) -> Case:
    """The case at level `tuned`, whose kernels are those of the level `start`.

    Over RPC, only the server's session timeout can stop a candidate that hangs.
    """
    device = case.device
    if not device.is_local:
        device = replace(device, session_timeout=trial_seconds)
    return replace(case, level=with_database(find_level(TUNED, {}), folder, start), device=device)


class TuningRun(ABC):
    """Tunes into the database of a `tuning_case`. Its reports are valid however the run ended."""

    def __init__(
        self, session: Session, case: Case, budget: Budget, log: Log, say: Callable[[str], None]
    ) -> None:
        self._session, self._case, self._budget, self._log = session, case, budget, log
        self._folder = Path(str(case.level.database))
        self._say = say
        self._worker: Worker | None = None
        self._tasks: list[Task] = []
        self._trials = defaultdict[str, list[TuningTrial]](list)
        self._exhausted: set[str] = set()
        self._started = time.monotonic()
        self._is_checked = False
        self._conditions = ""
        # What the candidates were timed on, once the device has been asked.
        self.processors = ""
        self.notes: list[str] = []
        self.warnings: tuple[str, ...] = ()
        # Whether the time limit ended it, and whether it had tried a second schedule of any kernel.
        self._was_out_of_time = self._has_searched = False
        self._dims: dict[str, int] = {}

    def run(self) -> Stop | None:
        """It stops early if the first trial shows that none can work, or if the device dies."""
        session, case = self._session, self._case
        tooling = choose_tooling(session, case, to_run=True)
        if isinstance(tooling, Stop):
            return tooling
        model = prepare(session, case, self._log)
        if isinstance(model, Stop):
            return model
        self.warnings = tooling.warnings + model.warnings
        stop = self._tune(model, tooling)
        return stop and explain(session, model, stop, self._log)

    def reports(self) -> list[TaskReport]:
        reports = []
        for task in self._tasks:
            trials = self._trials[task.workload]
            failures = dict[TrialFault, tuple[int, str]]()
            for trial in trials:
                if trial.cause is not None:
                    count, message = failures.get(trial.cause, (0, trial.message))
                    failures[trial.cause] = (count + 1, message)
            valid = sum(t.seconds is not None for t in trials)
            is_done = task.workload in self._exhausted
            reports.append(
                TaskReport(
                    task.name, task.weight, len(trials), valid, self._best(task), failures, is_done
                )
            )
        return reports

    @abstractmethod
    def _search(self, model: PreparedModel, target: dict[str, Any], linking: Linking) -> None: ...

    @abstractmethod
    def _best(self, task: Task) -> float | None: ...

    @step
    def _tune(self, model: PreparedModel, tooling: Tooling) -> None:
        session, device = self._session, self._case.device
        if session.tvm.pairing_problem:
            raise InfrastructureError(session.tvm.pairing_problem)
        hardware = on_device(session, self._case, self._log, lambda lease: lease.hardware())
        fingerprint = fingerprint_of(hardware, device.emulated)
        target = hardware.limits | tooling.target
        self.processors = fingerprint.processors
        # The fingerprint names the GPU, so a `model` that was read from it adds nothing.
        stated = {
            name: value
            for name, value in target.items()
            if (name, value) != ("model", hardware.model)
        }
        self._conditions = key_of(stated, fingerprint, session.tvm.version)
        self._dims = model.dims if model.is_symbolic else {}
        with self._owning_folder(), contextlib.ExitStack() as stack:
            stack.callback(self._close)
            self._call(jobs.CheckDatabase(self._folder, target))
            self._set_aside_other_trials()
            self._search(model, target, tooling.linking)
        if self._was_out_of_time and not self._has_searched:
            self.notes.append(
                "There was no time to search, so no kernel was tried with another schedule. "
                "Raise the time limit."
            )

    def _set_aside_other_trials(self) -> None:
        """Times from other conditions can neither be resumed nor ranked against new ones."""
        if (info := store.read_info(self._folder)) is None:
            return
        has_other_sizes = info.model == self._case.model.name and info.dims != self._dims
        if info.conditions == self._conditions and not has_other_sizes:
            return
        earlier = files.shown(store.set_aside(self._folder))
        what = "sizes" if info.conditions == self._conditions else "threads, hardware or TVM"
        self.notes.append(
            f"The earlier trials were not timed with these {what}, so they were moved to {earlier}."
        )

    def _is_spent(self, reserved_seconds: float = 0) -> bool:
        if self._count() >= (self._budget.trials or math.inf):
            return True
        seconds = time.monotonic() - self._started + reserved_seconds
        self._was_out_of_time = seconds >= (self._budget.seconds or math.inf)
        return self._was_out_of_time

    def _count(self) -> int:
        return sum(len(self._trials[task.workload]) for task in self._tasks)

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

    @property
    def _trial_limits(self) -> Limits:
        memory = self._session.config.limits.memory
        return Limits(self._budget.trial_seconds, memory, "--trial-timeout")

    @step
    def _build(self, job: jobs.BuildCandidate) -> None:
        self._call(job)

    def _call(self, job: Job[None]) -> None:
        with self._session.tvm.worker(self._log, self._trial_limits) as worker:
            worker.call(job)

    def _on_device(self, work: Callable[[Lease], T]) -> T | Stop:
        session = self._session
        device = session.devices.device(self._case.device)
        request = replace(request_for(session, self._case, self._log), limits=self._trial_limits)
        with turn_to_time(session, self._case):
            result = step(device.use)(request, work)
        device.raise_if_dead()
        return result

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
        if alike >= MAX_FAILED_TRIALS and not any(map(self._best, self._tasks)):
            text = f"every trial so far failed in {trial.cause}: {failure.message}"
            raise FailureError(replace(failure, message=text))
        return False

    def _record(self, task: Task, trial: TuningTrial, stop: Stop | None = None) -> None:
        self._is_checked = self._is_checked or self._check(trial, stop)
        self._has_searched |= bool(self._trials[task.workload])
        store.add_trial(self._folder, trial)
        self._trials[task.workload].append(trial)
        total = f"/{max(self._budget.trials, len(self._tasks))}" if self._budget.trials else ""
        what = format_seconds(trial.seconds) if trial.seconds else f"{trial.cause}: {trial.message}"
        best = f" (best {format_seconds(seconds)})" if (seconds := self._best(task)) else ""
        self._say(f"[{self._count()}{total}] {task.name}: {what}{best} on {self.processors}")

    def _write_info(self, level: str, folder: Path) -> None:
        case = self._case
        tuned = tuple(each.name for each in self._tasks if self._best(each))
        info = TuningInfo(
            format=store.FORMAT,
            model=case.model.name,
            target=case.target.text,
            device=case.device.name,
            tvm=self._session.tvm.version,
            tuned=tuned,
            level=level,
            conditions=self._conditions,
            dims=self._dims,
        )
        store.write_info(folder, info)


def failed_trial(workload: str, schedule: str, stop: Stop) -> TuningTrial:
    text = stop.failure.first_line[:_MAX_MESSAGE_LENGTH]
    return TuningTrial(workload, schedule, None, _fault_of(stop), text)


def tuner_crash(workload: str, failed: WorkerFailed) -> TuningTrial:
    text = failure_of(failed.worker_error).first_line[:_MAX_MESSAGE_LENGTH]
    return TuningTrial(workload, "", None, "tuner", text)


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
