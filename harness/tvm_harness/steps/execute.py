"""The third step: a build's outputs on its device."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from tvm_harness.core.case import Case
from tvm_harness.core.record import Record
from tvm_harness.devices.lease import Lease, LeaseRequest
from tvm_harness.steps.build import Build
from tvm_harness.steps.failures import Stop, step
from tvm_harness.steps.prepare import PreparedModel
from tvm_harness.steps.session import Session
from tvm_harness.steps.tooling import check_runs_here
from tvm_harness.store.baselines import kernels_file
from tvm_harness.wire.runs import ModelRun, each_run
from tvm_harness.workers.log import Log
from tvm_harness.workers.worker import LazyWorker

T = TypeVar("T")
# A worker that has built a model and is no larger than this goes on to run it.
_SMALL_WORKER_BYTES = 250 * 2**20


def request_for(
    session: Session, case: Case, log: Log, model: PreparedModel | None = None
) -> LeaseRequest:
    check_runs_here(session, case)
    weight_bytes = model.original.weight_bytes if model else 0
    return session.devices.request(case.device, session.target_of(case), log, weight_bytes)


def on_device(session: Session, case: Case, log: Log, work: Callable[[Lease], T]) -> T:
    return session.devices.device(case.device).use(request_for(session, case, log), work)


class Execution(Record, frozen=True):
    # Each with the position of its input set.
    runs: tuple[tuple[int, ModelRun], ...]
    # What ended it early, and the input set that was being run.
    stop: Stop | None = None
    stopped_at: int = 0


def execute(
    session: Session, case: Case, model: PreparedModel, build: Build, log: Log, builder: LazyWorker
) -> Execution:
    is_elsewhere = not case.device.is_local or case.device.is_emulated_gpu
    if is_elsewhere or build.info.peak_memory > _SMALL_WORKER_BYTES:
        builder.close()
    runs, begun = list[tuple[int, ModelRun]](), [0]
    budget = session.config.project.settings.input_sets_budget
    if session.config.options.update_expectations:
        budget = math.inf  # or a set left out today would be news on a quicker day

    def work(lease: Lease) -> None:
        def run(index: int) -> ModelRun:
            begun.append(index)
            return lease.execute("model", model.input_sets[index].inputs, len(model.criteria.names))

        # A lease that is lost is followed by another, on which all begins again.
        runs[:], begun[:] = [], [0]
        lease.load("model", build.library)
        for each in each_run(run, [each.is_optional for each in model.input_sets], budget):
            runs.append(each)

    @step
    def on_its_device() -> None:
        request = replace(request_for(session, case, log, model), spare=builder.detach())
        session.devices.device(case.device).use(request, work)

    stop = on_its_device()
    return Execution(tuple(runs), stop, begun[-1])


@step
def time_kernels(
    session: Session, case: Case, model: PreparedModel, library: Path, log: Log
) -> dict[str, float]:
    """Each kernel's seconds in one run, timed alone on made-up values."""

    def work(lease: Lease) -> dict[str, float]:
        lease.load("model", library)
        return lease.time_kernels("model", kernels_file(library), model.dims)

    return on_device(session, case, log, work)


def kernels_not_timed(why: str) -> str:
    return f"the kernels could not be timed one by one: {why[:120]}"
