"""Makes the candidates of the guided search, and stores the winners as MetaSchedule's records."""

import zlib
from dataclasses import dataclass, replace

import tvm
from tvm import IRModule
from tvm.s_tir import Schedule, meta_schedule
from tvm.target import Target

from tvm_harness.in_tvm.compiler.building import hash_of, module_of
from tvm_harness.in_tvm.compiler.database import open_database
from tvm_harness.in_tvm.compiler.kernel_calls import called_kernels
from tvm_harness.in_tvm.compiler.passes import apply_pass
from tvm_harness.in_tvm.compiler.pipeline import optimise
from tvm_harness.in_tvm.compiler.tracing import Trace
from tvm_harness.in_tvm.fast.own_code import find_own_code
from tvm_harness.in_tvm.fast.rules import ScheduleRules
from tvm_harness.in_tvm.relax_types import dims_in
from tvm_harness.in_tvm.tuning.kernels import arguments_at, divides_by_integer_data
from tvm_harness.wire import jobs
from tvm_harness.wire.build_spec import IS_SCHEDULED, Pipeline
from tvm_harness.wire.serving import announce
from tvm_harness.wire.worker_errors import Position


@dataclass(frozen=True)
class _Kernel:
    module: IRModule
    target: Target
    arguments: jobs.KernelArguments
    rules: ScheduleRules
    # The passes that follow the scheduling.
    rest: Pipeline

    def schedule(self, changes: jobs.Changes) -> Schedule | None:
        return self.rules.schedule(self.module["main"], self.target, changes)

    def finished(self, module: IRModule) -> IRModule:
        kernel = self.rules.finish(module["main"].with_attr(IS_SCHEDULED, True))
        module = IRModule({"main": kernel})
        with self.target:
            for call in self.rest.passes:
                module = apply_pass(module, call, self.rest, self.target, Trace(lambda _: None))
        return module


_kernels: dict[str, _Kernel] = {}


def open_guided_tuner(job: jobs.OpenGuidedTuner) -> jobs.GuidedTasks:
    spec = job.build_spec
    rules: ScheduleRules = find_own_code(job.rules)
    rest = replace(spec.pipeline, passes=job.last_passes)
    found = jobs.GuidedTasks([], [])
    target = tvm.target.Target(spec.target)
    open_database(job.folder)
    module = optimise(module_of(spec.model), spec.pipeline, target, Trace(announce))
    announce(Position("tune"))
    calls = called_kernels(module)
    dims = dims_in(module, job.dims)
    for task in meta_schedule.relax_integration.extract_tasks(module, target):
        name = str(task.task_name)
        if (arguments := arguments_at(calls[name], dims)) is None:
            found.untimed.append(name)
            continue
        arguments = replace(arguments, has_divisor=divides_by_integer_data(module[name]))
        kernel = _Kernel(task.dispatched[0], target, arguments, rules, rest)
        if kernel.schedule({}) is None:
            continue
        workload = hash_of(kernel.module)
        if arguments_at(calls[name], {}) is None:
            # A symbolic kernel's trials hold only at the sizes at which they were timed.
            workload += f"-{zlib.crc32(repr(arguments.shapes).encode()):08x}"
        _kernels[workload] = kernel
        changes = rules.changes_to_try(kernel.module["main"], target)
        found.tasks.append((jobs.Task(name, workload, int(task.weight)), changes))
    return found


def schedule_candidate(job: jobs.ScheduleCandidate) -> jobs.Candidate | None:
    announce(Position("tune"))
    kernel = _kernels[job.workload]
    if (schedule := kernel.schedule(job.changes)) is None:
        return None
    job.file.write_text(tvm.ir.save_json(kernel.finished(schedule.mod)))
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
        trace = kernel.rules.record(kernel.module["main"], kernel.target, changes)
        record = meta_schedule.database.TuningRecord(trace, workload, [seconds], kernel.target, [])
        database.commit_tuning_record(record)
