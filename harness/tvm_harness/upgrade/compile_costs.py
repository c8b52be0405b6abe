"""Finds whether the new TVM takes much more time or memory to compile a case."""

import contextlib
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.core.case import Case
from tvm_harness.core.result import BuildInfo
from tvm_harness.steps.build import build
from tvm_harness.steps.failures import Stop
from tvm_harness.steps.prepare import PreparedModel
from tvm_harness.steps.session import Session
from tvm_harness.steps.tooling import choose_tooling
from tvm_harness.store.cache import Cache
from tvm_harness.timing.costs import CompileCost, compile_growth
from tvm_harness.workers.worker import LazyWorker


def confirmed_compile_growth(
    old: Session,
    new: Session,
    case: Case,
    model: PreparedModel,
    before: BuildInfo,
    after: BuildInfo,
) -> list[str]:
    """The first figures may be cached or from a busy moment, so each side compiles again, alone."""
    if not list(compile_growth(CompileCost.of(before), CompileCost.of(after))):
        return []
    with new.machine.alone():
        was, now = (_cost_of(session, case, model) for session in (old, new))
    return list(compile_growth(was, now)) if was and now else []


def _cost_of(session: Session, case: Case, model: PreparedModel) -> CompileCost | None:
    if isinstance(tooling := choose_tooling(session, case, to_run=True), Stop):
        return None
    with (
        session.onnx.temporary_folder() as folder,
        contextlib.closing(Cache(Path(folder))) as empty,
        session.log_for(case) as log,
        LazyWorker(lambda: session.tvm.worker(log, session.config.limits)) as worker,
    ):
        built = build(replace(session, cache=empty), case, model, tooling, worker)
    return None if isinstance(built, Stop) else CompileCost.of(built.info)
