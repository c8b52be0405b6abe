"""Makes the candidates of the guided search, and stores the winners as MetaSchedule's records."""

import zlib
from dataclasses import dataclass
from typing import Any

import tvm
from tvm.s_tir import meta_schedule

from tvm_harness.in_tvm.compiler.building import hash_of, module_of
from tvm_harness.in_tvm.compiler.database import open_database
from tvm_harness.in_tvm.compiler.kernel_calls import called_kernels
from tvm_harness.in_tvm.compiler.pipeline import optimise
from tvm_harness.in_tvm.compiler.tracing import Trace
from tvm_harness.in_tvm.fast.blocks import Choices
from tvm_harness.in_tvm.fast.cpu.activations import vectorize_activations
from tvm_harness.in_tvm.fast.cpu.neighbours import changes_to_try
from tvm_harness.in_tvm.fast.cpu.registers import vector_unit_of
from tvm_harness.in_tvm.fast.cpu.schedules import schedule_kernel
from tvm_harness.in_tvm.tuning.kernels import arguments_at
from tvm_harness.wire import jobs
from tvm_harness.wire.serving import announce
from tvm_harness.wire.worker_errors import Position


@dataclass(frozen=True)
class _Kernel:
    module: Any
    target: Any
    arguments: jobs.KernelArguments

    def schedule(self, changes: dict[str, Any]) -> Any:
        return schedule_kernel(self.module["main"], vector_unit_of(self.target), Choices(**changes))


_kernels: dict[str, _Kernel] = {}


def open_guided_tuner(job: jobs.OpenGuidedTuner) -> jobs.GuidedTasks:
    spec, found = job.build_spec, jobs.GuidedTasks([], [])
    target = tvm.target.Target(spec.target)
    open_database(job.folder)
    module = optimise(module_of(spec.model), spec.pipeline, target, Trace(announce))
    announce(Position("tune"))
    calls = called_kernels(module)
    for task in meta_schedule.relax_integration.extract_tasks(module, target):
        name = str(task.task_name)
        if (arguments := arguments_at(calls[name], module[name], job.dims)) is None:
            found.untimed.append(name)
            continue
        kernel = _Kernel(task.dispatched[0], target, arguments)
        if kernel.schedule({}) is None:
            continue
        workload = hash_of(kernel.module)
        if arguments_at(calls[name], module[name], {}) is None:
            # A symbolic kernel's trials hold only at the sizes at which they were timed.
            workload += f"-{zlib.crc32(repr(arguments.shapes).encode()):08x}"
        _kernels[workload] = kernel
        changes = changes_to_try(kernel.module["main"], vector_unit_of(target))
        found.tasks.append((jobs.Task(name, workload, int(task.weight)), changes))
    return found


def schedule_candidate(job: jobs.ScheduleCandidate) -> jobs.Candidate | None:
    announce(Position("tune"))
    kernel = _kernels[job.workload]
    if (schedule := kernel.schedule(job.changes)) is None:
        return None
    job.file.write_text(tvm.ir.save_json(vectorize_activations(schedule.mod, kernel.target)))
    return jobs.Candidate(hash_of(schedule.mod), kernel.arguments)


def commit_schedules(job: jobs.CommitSchedules) -> None:
    announce(Position("tune"))
    database = open_database(job.folder)
    for name, (changes, seconds) in job.schedules.items():
        kernel = _kernels[name]
        workload = database.commit_workload(kernel.module)
        best = database.get_top_k(workload, 1)
        if best and best[0].run_secs[0].value <= seconds * (1 + 1e-6):
            continue
        record: tuple[Any, ...] = (
            kernel.schedule(changes).trace,
            workload,
            [seconds],
            kernel.target,
            [],
        )
        database.commit_tuning_record(meta_schedule.database.TuningRecord(*record))
