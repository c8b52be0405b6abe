"""Checks that a build gives the same outputs from C++, with only TVM's runtime, as from Python."""

from collections.abc import Iterator

from msgspec.structs import replace

from tvm_harness.core.case import Case
from tvm_harness.core.reference import InputSet
from tvm_harness.core.result import DEFAULT_SUITE
from tvm_harness.matrix.matrix import THIS_CPU, Matrix, Selection
from tvm_harness.steps.build import Build
from tvm_harness.steps.compare import compare
from tvm_harness.steps.execute import request_for
from tvm_harness.steps.failures import Stop, step
from tvm_harness.steps.observation import Observation
from tvm_harness.steps.observe import observe
from tvm_harness.steps.prepare import PreparedModel
from tvm_harness.steps.session import Session
from tvm_harness.suites.suite import Suite
from tvm_harness.wire import tensors
from tvm_harness.wire.runs import ModelRun, run_order
from tvm_harness.wire.tensors import Value
from tvm_harness.workers.log import Log


def _select(_session: Session, _matrix: Matrix, usual: Selection) -> Selection:
    """The program runs on this machine, so another device's tuning records do not apply."""
    if here := [place for place in usual.places if place[0].is_local]:
        return replace(usual, places=here)
    levels = [level for level in usual.levels if not level.applies_database]
    return replace(usual, places=[THIS_CPU], levels=levels)


def _check(session: Session, case: Case, log: Log) -> Observation:
    seen = observe(session, case, log)
    if seen.failures or seen.model is None or seen.build is None:
        return replace(seen, judged_as=DEFAULT_SUITE)
    model = seen.model
    ran = [each.input_set for each in seen.comparisons]
    runs = _execute(session, case, model, ran, seen.build, log)
    if isinstance(runs, Stop):
        seen = seen.stopped(runs)
    else:
        seen = seen.compared(
            compare(session, model.criteria, ran, runs, model.original.source, log)
        )
    return seen.with_line("from Python: pass") if seen.failures else seen


@step
def _execute(
    session: Session, case: Case, model: PreparedModel, sets: list[InputSet], build: Build, log: Log
) -> list[tuple[int, ModelRun]]:
    target = session.target_of(case)
    order = run_order(len(sets))
    program = session.native.model_runner(case.device, target.triple, target.kind)
    inputs = tuple(sets[index].inputs for index in order)
    # One call does all the runs, and each run may take the full time limit.
    limits = session.config.limits.at_least(session.config.limits.seconds * len(order))
    request = replace(request_for(session, case, log, model), limits=limits)
    flat_runs = session.devices.device(case.device).use(
        request,
        lambda lease: lease.execute_natively(program, build.library, build.info.needs, inputs),
    )
    runs = []
    for index, run in zip(order, flat_runs, strict=True):
        flat = iter(run.outputs)
        expected = tensors.read(sets[index].expected)
        nested = [_nested_like(value, flat) for value in expected[: len(model.criteria.names)]]
        runs.append((index, ModelRun([*nested, *flat], run.overwritten)))
    return runs


def _nested_like(model: Value, flat: Iterator[Value]) -> Value:
    if isinstance(model, list):
        return [_nested_like(item, flat) for item in model]
    return next(flat, None)


CPP = Suite("cpp", _check, _select, can_shrink=lambda seen: seen.judged_as is not None)
