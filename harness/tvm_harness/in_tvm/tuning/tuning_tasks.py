"""Samples MetaSchedule's candidates and stores its records. Other workers build and time them."""

import importlib.util
from collections import defaultdict
from pathlib import Path

import tvm
from tvm import IRModule
from tvm.s_tir import meta_schedule
from tvm.s_tir.transform import RemoveWeightLayoutRewriteBlock
from tvm.target import Target

from tvm_harness.in_tvm.backends import device_code
from tvm_harness.in_tvm.compiler import exporting
from tvm_harness.in_tvm.compiler.building import hash_of, module_of
from tvm_harness.in_tvm.compiler.database import check_target, open_database, with_intrinsics
from tvm_harness.in_tvm.compiler.pipeline import optimise
from tvm_harness.in_tvm.compiler.scheduled_kernels import compile_module
from tvm_harness.in_tvm.compiler.tracing import Trace
from tvm_harness.in_tvm.tuning.kernels import divides_by_integer_data
from tvm_harness.wire import jobs
from tvm_harness.wire.build_spec import IS_SCHEDULED
from tvm_harness.wire.serving import announce
from tvm_harness.wire.worker_errors import Cause, JobError, Position

_MAX_SAMPLES = 24
_ENDLESS = 2**30
_opened: list["_TaskSet"] = []


def check_database(job: jobs.CheckDatabase) -> None:
    check_target(job.folder, tvm.target.Target(job.target))


def open_tuner(job: jobs.OpenTuner) -> list[jobs.Task]:
    if job.search == "evolutionary" and importlib.util.find_spec("xgboost") is None:
        text = "the evolutionary search needs xgboost: install apache-tvm[meta-schedule]"
        raise JobError(Cause.BAD_INPUT, text)
    target = tvm.target.Target(job.build_spec.target)
    module = optimise(
        module_of(job.build_spec.model), job.build_spec.pipeline, target, Trace(announce)
    )
    announce(Position("tune"))
    _opened[:] = [_TaskSet(module, target, job.folder, job.search, job.seed)]
    tasks = _opened[0].tasks.items()
    return [jobs.Task(str(task.task_name), workload, int(task.weight)) for workload, task in tasks]


def sample_candidate(job: jobs.SampleCandidate) -> jobs.Candidate | None:
    announce(Position("tune"))
    return with_intrinsics(lambda: _opened[0].sample(job.workload, job.seen, job.file))


def commit_candidate(job: jobs.CommitCandidate) -> None:
    announce(Position("tune"))
    _opened[0].commit(job.workload, job.seconds)


def build_candidate(job: jobs.BuildCandidate) -> None:
    announce(Position("codegen"))
    target = tvm.target.Target(job.target)
    module = tvm.ir.load_json(job.file.read_text())
    if job.linking.nvcc:
        device_code.compile_with(job.linking.nvcc, target)
    module = RemoveWeightLayoutRewriteBlock(skip_tensor_rewrite=True)(module)
    exporting.export(compile_module(module, target), target, job.library, job.linking)


class _TaskSet:
    def __init__(
        self, module: IRModule, target: Target, folder: Path, search: str, seed: int
    ) -> None:
        extracted = meta_schedule.relax_integration.extract_tasks(module, target)
        self.tasks = {
            hash_of(task.dispatched[0]): task for task in extracted if not _is_scheduled(task)
        }
        self.target, self.search, self.seed = target, search, seed
        self.database = open_database(folder)
        self.model = (
            meta_schedule.cost_model.CostModel.create("xgb") if search == "evolutionary" else None
        )
        self.contexts: dict[str, meta_schedule.TuneContext] = {}
        self.waiting = defaultdict[str, list[meta_schedule.MeasureCandidate]](list)
        self.candidates: dict[str, meta_schedule.MeasureCandidate] = {}

    def sample(self, workload: str, seen: frozenset[str], file: Path) -> jobs.Candidate | None:
        context = self._context(workload)
        waiting = self.waiting[workload]
        for _ in range(_MAX_SAMPLES):
            waiting.extend([] if waiting else context.generate_measure_candidates() or [])
            candidate = waiting.pop(0) if waiting else None
            if candidate is not None and (schedule := hash_of(candidate.sch.mod)) not in seen:
                self.candidates[workload] = candidate
                file.write_text(tvm.ir.save_json(candidate.sch.mod))
                arguments = [argument.as_json() for argument in candidate.args_info]
                dtypes, shapes = (tuple(each[part] for each in arguments) for part in (1, 2))
                divides = divides_by_integer_data(candidate.sch.mod["main"])
                return jobs.Candidate(schedule, jobs.KernelArguments(dtypes, shapes, divides))
        return None

    def commit(self, workload: str, seconds: float) -> None:
        candidate, context = self.candidates[workload], self.contexts[workload]
        stored = self.database.commit_workload(context.mod)
        record = (candidate.sch.trace, stored, [seconds], self.target, candidate.args_info)
        self.database.commit_tuning_record(meta_schedule.database.TuningRecord(*record))
        if self.model is not None:
            self.model.update(
                context, [candidate], [meta_schedule.runner.RunnerResult([seconds], None)]
            )

    def _context(self, workload: str) -> meta_schedule.TuneContext:
        if workload not in self.contexts:
            task = self.tasks[workload]
            context = meta_schedule.TuneContext(
                task.dispatched[0],
                target=self.target,
                space_generator="post-order-apply",
                search_strategy="evolutionary" if self.model else "replay-trace",
                task_name=task.task_name,
                rand_state=self.seed,
                num_threads=1,
            )
            # The evolutionary search costs seconds for each batch, so its batches are larger.
            batch = 16 if self.model else 1
            context.pre_tuning(_ENDLESS, batch, database=self.database, cost_model=self.model)
            self.contexts[workload] = context
        return self.contexts[workload]


def _is_scheduled(task: meta_schedule.ExtractedTask) -> bool:
    return any(IS_SCHEDULED in function.attrs for function in task.mod.functions.values())
