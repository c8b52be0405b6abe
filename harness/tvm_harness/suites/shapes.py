"""Checks that TVM infers the model's real types, and that every pass preserves them."""

from collections.abc import Sequence

from msgspec.structs import replace

from tvm_harness.compare.inferred import compare_inferred
from tvm_harness.core.case import Case, Level
from tvm_harness.core.graph import Graph
from tvm_harness.core.reference import InputSet
from tvm_harness.core.result import Failure
from tvm_harness.failures.origin import Match, is_same_failure
from tvm_harness.matrix.level_search import AtLevel, at_level, find_boundary
from tvm_harness.steps.build import build_spec_of, explain, importing_worker
from tvm_harness.steps.failures import Stop, step
from tvm_harness.steps.observation import Observation
from tvm_harness.steps.prepare import PreparedModel, correct_graph, prepare, trace_graph
from tvm_harness.steps.session import Session
from tvm_harness.suites.suite import Suite
from tvm_harness.wire import jobs
from tvm_harness.workers.log import Log


def _check(session: Session, case: Case, log: Log) -> Observation:
    model = prepare(session, case, log)
    if isinstance(model, Stop):
        return Observation().stopped(model)
    traced: list[tuple[InputSet, Graph]] = []
    for inputs in model.input_sets:
        graph = trace_graph(session, model, inputs, log)
        if isinstance(graph, Stop):
            return Observation().prepared(model).stopped(graph)
        if not any(graph == other for _, other in traced):
            traced.append((inputs, graph))
    seen = check_import(session, case, model, traced, log)
    graph = traced[0][1]
    if seen.failures:
        return seen
    changed_by = _check_passes(session, case, model, graph, log)
    if not isinstance(changed_by, Stop):
        return replace(seen, changed_by=changed_by)
    seen = seen.failed(explain(session, model, changed_by, log).failure)
    if changed_by.broadcast is None:
        return seen
    level = _working_level(session, case, model, graph, changed_by.failure)
    return seen.with_line(f"lower level that works: {level}")


def check_import(
    session: Session,
    case: Case,
    model: PreparedModel,
    traced: Sequence[tuple[InputSet, Graph]],
    log: Log,
) -> Observation:
    """Compare each tensor's inferred type with its real type, as far as the importer gets."""
    seen = Observation().prepared(model)
    sizes = [inputs.dims for inputs, _ in traced]
    found = infer_types(session, model, sizes, log, model.original.info.outputs)
    stop, inferred = (found, [{} for _ in traced]) if isinstance(found, Stop) else found
    mismatch = None
    coverage = compare_inferred(traced[0][1], inferred[0])[1]
    for (inputs, graph), types in zip(traced, inferred, strict=True):
        if (mismatch := compare_inferred(graph, types)[0]) is None:
            continue
        corrected = correct_graph(session, model, inputs, log)
        if isinstance(corrected, tuple) and compare_inferred(corrected[1], types)[0] is None:
            dispute = f"the references disagree at {corrected[0]}; TVM matches the evaluator"
            seen = seen.with_remarks(warnings=[dispute])
            mismatch = None
            continue
        if inputs is not traced[0][0]:
            mismatch = replace(mismatch, message=f"{mismatch.message}\n{inputs.mention}")
        break
    if stop is None:
        return replace(seen, inferred_types=coverage).failed(*filter(None, [mismatch]))
    seen = seen.stopped(explain(session, model, stop, log))
    return seen.with_line(f"earlier, at {mismatch.message}") if mismatch else seen


@step
def infer_types(
    session: Session,
    model: PreparedModel,
    sizes: Sequence[dict[str, int]],
    log: Log,
    outputs: tuple[str, ...] = (),
) -> tuple[Stop | None, list[dict[str, jobs.InferredType]]]:
    """`outputs` names the results of a module that has no ONNX tensors."""
    with importing_worker(session, model, log) as worker:
        stop = step(worker.call)(jobs.Import(model.bound))
        listings = (jobs.ListTypes(dims, outputs) for dims in sizes)
        return stop, [worker.call(job) if worker.is_idle else {} for job in listings]


@step
def _check_passes(
    session: Session, case: Case, model: PreparedModel, graph: Graph, log: Log
) -> tuple[str, ...]:
    job = jobs.CheckPasses(build_spec_of(session, case, model), model.dims, graph.has_empty_tensors)
    with importing_worker(session, model, log) as worker:
        return worker.call(job)


def _working_level(
    session: Session, case: Case, model: PreparedModel, graph: Graph, failure: Failure
) -> str:
    def try_level(level: Level) -> AtLevel:
        with session.log_for(lower := replace(case, level=level)) as log:
            result = _check_passes(session, lower, model, graph, log)
        found = result.failure if isinstance(result, Stop) else None
        return at_level(found is None, is_same_failure(found, failure, Match.SAME_MODEL))

    passing = find_boundary(case.level, try_level).passing
    return passing.label if passing else "none"


# Triage compares outputs, which may be correct despite a wrongly inferred type.
SHAPES = Suite("shapes", _check, can_shrink=lambda seen: not seen.outcome.is_wrong_answer)
