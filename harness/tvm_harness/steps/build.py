"""The second step: builds a library, once for all the levels that give the same program."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.core.case import Case
from tvm_harness.core.record import Record, key_of
from tvm_harness.core.result import BuildInfo
from tvm_harness.failures.broadcast import trace_broadcast
from tvm_harness.steps.backends.toolkit import Tooling
from tvm_harness.steps.failures import Stop, step
from tvm_harness.steps.offloaded_layers import offloaded_layers
from tvm_harness.steps.prepare import PreparedModel, trace_graph
from tvm_harness.steps.session import Session
from tvm_harness.steps.tooling import within_limits
from tvm_harness.store.tuning_folders import identity_of
from tvm_harness.wire import jobs
from tvm_harness.wire.backends import passes_for
from tvm_harness.wire.build_options import FAST_MATH
from tvm_harness.wire.build_spec import BuildSpec, Pipeline
from tvm_harness.workers.log import Log
from tvm_harness.workers.worker import LazyWorker, Worker

_LIBRARY = "model.so"
STAGES_BEFORE_CODE = ("import", "passes", "lowering")


class Build(Record, frozen=True):
    library: Path
    info: BuildInfo


def pipeline_of(session: Session, case: Case) -> Pipeline:
    return Pipeline(
        passes=passes_for(session.backend_of(case), case.level.passes),
        root=session.config.project.root,
        without=case.level.without,
        options=tuple(option.name for option in session.options_of(case)),
        is_stock=case.level.is_stock,
    )


def build_spec_of(session: Session, case: Case, model: PreparedModel) -> BuildSpec:
    """For work that generates no code, and so does not need to query the device."""
    target = session.target_of(case)
    config = within_limits(target, session.devices.known_hardware(case.device, target))
    return BuildSpec(model.bound, config, pipeline_of(session, case))


def importing_worker(
    session: Session, model: PreparedModel, log: Log
) -> contextlib.AbstractContextManager[Worker]:
    original = model.original
    return session.modules.worker(log, model.bound, original.digest, original.weight_bytes)


@contextlib.contextmanager
def building_worker(session: Session, model: PreparedModel, log: Log) -> Iterator[LazyWorker]:
    """The worker is forked only if the build is not in the cache."""
    with contextlib.ExitStack() as stack:
        yield LazyWorker(lambda: stack.enter_context(importing_worker(session, model, log)))


@step
def build(
    session: Session, case: Case, model: PreparedModel, tooling: Tooling, worker: LazyWorker
) -> Build:
    level, cache, original = case.level, session.cache, model.original
    pipeline = pipeline_of(session, case)
    records = level.database and identity_of(Path(level.database))
    passes = (pipeline.passes, pipeline.without, pipeline.options, pipeline.is_stock, records)
    # We cannot know what a user's function depends on, or what else it changes in its worker. So
    # its builds are cached for one run only, and are not shared with other levels.
    own = (level.has_functions or model.bound.has_function) and (passes, session.run_id)
    rewritten = model.bound.file if model.bound.file != original.path else None
    source = (original.digest, model.bound.shapes, rewritten, model.bound.importer)
    tools = (source, tooling.target, tooling.linking, tooling.versions, own)
    shared = (tools, session.tvm.installation.identity)

    @functools.cache
    def lower() -> jobs.Lowered:
        return worker.call(jobs.Lower(BuildSpec(model.bound, tooling.target, pipeline)))

    def fingerprint(_: Path) -> str:
        spent = lower().seconds
        return worker.call(jobs.Fingerprint(tooling.linking), spent=spent)

    def export(folder: Path) -> jobs.Exported:
        spent = lower().seconds
        job = jobs.Export(folder / _LIBRARY, tooling.linking, original.weight_bytes)
        return worker.call(job, spent=spent)

    def key_for(program: str) -> object:
        if session.tvm.is_installed or own:
            return shared, program
        # Someone edits this TVM's Python, and most edits leave most libraries as they are.
        code = cache.get("fingerprints", (shared, program), str, fingerprint).value
        return tools, session.tvm.native_digest, program, code

    lowered = cache.get("lowerings", (shared, passes), jobs.Lowered, lambda _: lower()).value
    if (entry := cache.find("libraries", key_for(lowered.program), jobs.Exported)) is None:
        lowered = lower()
        entry = cache.get("libraries", key_for(lowered.program), jobs.Exported, export)
    program = lowered.program
    # The same source gives other code.
    if (nvcc := tooling.linking.nvcc) and not nvcc.has_fast_math:
        program = key_of(program, FAST_MATH.name)[: len(program)]
    info = BuildInfo(
        program=program,
        kernels=entry.value.kernels,
        changed_by=lowered.changed_by,
        compile_seconds=round(lowered.seconds + entry.value.seconds, 3),
        library_bytes=entry.value.library_bytes,
        peak_memory=entry.value.peak_memory,
        needs=entry.value.needs,
        tuned=lowered.tuned,
        unscheduled=lowered.unscheduled,
        has_graphs=lowered.has_graphs,
        cached=entry.was_cached,
        is_parallel=entry.value.is_parallel,
        offloaded=offloaded_layers(session, case, model, lowered.offloaded),
    )
    return Build(entry.folder / _LIBRARY, info)


@step
def build_up_to(stage: str, spec: BuildSpec, worker: Worker | LazyWorker) -> tuple[str, ...]:
    """Stop after one of `STAGES_BEFORE_CODE`, since generating code takes most of a build's time.

    It returns the passes that changed the module.
    """
    worker.call(jobs.Import(spec.model))
    return () if stage == "import" else worker.call(jobs.Lower(spec)).changed_by


def explain(session: Session, model: PreparedModel, stop: Stop, log: Log) -> Stop:
    """Add what TVM's message leaves out: the node behind a broadcast."""
    failure = stop.failure
    if stop.broadcast is not None and failure.node is None:
        graph = trace_graph(session, model, model.input_sets[0], log)
        if nodes := [] if isinstance(graph, Stop) else trace_broadcast(stop.broadcast, graph):
            others = f", or one of {len(nodes) - 1} more like it" if len(nodes) > 1 else ""
            message = f"{failure.message}\nONNX node: {nodes[0].label}{others}"
            failure = replace(failure, message=message, node=nodes[0].label)
    return replace(stop, failure=failure)
