"""The third step: runs a build on its device."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from tvm_harness.core.case import Case
from tvm_harness.core.layers import Profile
from tvm_harness.core.record import Record
from tvm_harness.devices.lease import Guest, Lease, LeaseRequest
from tvm_harness.devices.profiler import Profiler
from tvm_harness.steps.build import Build
from tvm_harness.steps.failures import Stop, step
from tvm_harness.steps.prepare import PreparedModel
from tvm_harness.steps.session import Session
from tvm_harness.steps.tooling import check_runs_here
from tvm_harness.wire.runs import ModelRun, each_run
from tvm_harness.workers.log import Log
from tvm_harness.workers.worker import LazyWorker

T = TypeVar("T")
# A build worker that uses no more memory than this is reused to run the model.
_SMALL_WORKER_BYTES = 250 * 2**20
# The median of these is not affected by one interruption.
_PROFILED_RUNS = 3


def request_for(
    session: Session, case: Case, log: Log, model: PreparedModel | None = None
) -> LeaseRequest:
    check_runs_here(session, case)
    weight_bytes = model.original.weight_bytes if model else 0
    return session.devices.request(case.device, session.target_of(case), log, weight_bytes)


def on_device(session: Session, case: Case, log: Log, work: Callable[[Lease], T]) -> T:
    return session.devices.device(case.device).use(request_for(session, case, log), work)


class Execution(Record, frozen=True):
    # Each run with the index of its input set.
    runs: tuple[tuple[int, ModelRun], ...]
    # What ended it early, and the input set that was being run.
    stop: Stop | None = None
    stopped_at: int = 0
    # The setting or option that limited the time for extra input sets.
    budget_name: str = "input-sets-budget"
    # Whether it ran in a GPU context that other cases had used.
    shared_a_context: bool = False


def execute(
    session: Session, case: Case, model: PreparedModel, build: Build, log: Log, builder: LazyWorker
) -> Execution:
    if build.info.peak_memory > _SMALL_WORKER_BYTES:
        builder.close()
    return execute_all(session, case, model, [build], log, builder, may_share_context=True)[0]


def execute_all(
    session: Session,
    case: Case,
    model: PreparedModel,
    builds: Sequence[Build],
    log: Log,
    builder: LazyWorker,
    may_share_context: bool = False,
) -> list[Execution]:
    """Run several builds of one model on one lease. After a failure, the rest get a new lease."""
    # Folding constants may have started the builder's thread pool, whose size is then fixed.
    needs_threads = any(build.info.is_parallel for build in builds)
    device = case.device
    if needs_threads or device.threads or not device.is_local or device.is_emulated_gpu:
        builder.close()
    budget = session.input_sets_budget
    if session.config.options.update_expectations:
        budget = math.inf  # otherwise a set skipped today could be a new failure on a faster day
    is_optional = [each.is_optional for each in model.input_sets]
    finished = list[Execution]()
    runs = list[tuple[int, ModelRun]]()
    current_set = 0
    shared_a_context = False

    def run(lease: Lease, name: str, index: int) -> ModelRun:
        nonlocal current_set
        current_set = index
        return lease.execute(name, model.input_sets[index].inputs, len(model.criteria.names))

    def run_the_rest(lease: Lease) -> None:
        """It is called again if the connection is lost, and then restarts the current build."""
        nonlocal runs, current_set, shared_a_context
        shared_a_context = lease.is_reused
        for build in builds[len(finished) :]:
            runs = []
            current_set = 0
            name = f"model{len(finished)}"
            lease.load(name, build.library)
            threading = (lease.set_threads if build.info.is_parallel else None, session.repeats)
            for each in each_run(partial(run, lease, name), is_optional, budget, *threading):
                runs.append(each)
            finished.append(Execution(tuple(runs), budget_name=session.name_of_input_sets_budget))

    @step
    def on_new_lease() -> None:
        request = request_for(session, case, log, model)
        request = replace(request, spare=builder.detach(), needs_threads=needs_threads)
        if may_share_context and not (needs_threads or device.threads):
            guest = Guest(model.original.digest, model.original.weight_bytes)
            request = replace(request, guest=guest)
        session.devices.device(case.device).use(request, run_the_rest)

    while len(finished) < len(builds):
        runs = []
        current_set = 0
        if (stop := on_new_lease()) is not None:
            # A device can also report a problem at the end of the lease, after the last run.
            del finished[len(builds) - 1 :]
            finished.append(Execution(tuple(runs), stop, current_set))
    return [replace(each, shared_a_context=shared_a_context) for each in finished]


@step
def time_kernels(
    session: Session, case: Case, model: PreparedModel, library: Path, log: Log
) -> Profile | None:
    def work(lease: Lease) -> Profile | None:
        lease.load("model", library)
        profiler = Profiler(lease, "model", model.input_sets[0].inputs, with_values=False)
        profiler.add_runs(_PROFILED_RUNS)
        return profiler.profile()

    return on_device(session, case, log, work)
