"""Checks for problems that would fail every case, before the first case starts."""

import contextlib
from collections.abc import Iterable

from msgspec.structs import replace

from tvm_harness.core.case import Case
from tvm_harness.core.errors import HarnessError, UsageError
from tvm_harness.inputs.sizes import symbols
from tvm_harness.matrix.levels import BUILT_IN
from tvm_harness.runner.planning import Plan
from tvm_harness.steps.build import pipeline_of
from tvm_harness.steps.failures import Stop
from tvm_harness.steps.model_files import describe_model
from tvm_harness.steps.session import Session
from tvm_harness.steps.tooling import check_runs_here
from tvm_harness.wire.jobs import CheckPipeline


def get_ready(session: Session, plan: Plan) -> Session:
    """Return the session for this plan. Models are downloaded here too."""
    session.start()
    session.expectations.read_all()
    places = {(p.case.device.name, p.case.target.text, p.needs_device): p for p in plan.cases}
    for planned in places.values():
        session.target_of(planned.case)
        if planned.needs_device and not session.config.options.compile_only:
            check_runs_here(session, planned.case)
    cases = [planned.case for planned in plan.cases]
    for case in {(case.level.name, case.target.text): case for case in cases}.values():
        if case.level.name not in BUILT_IN:
            _check_pipeline(session, case)
    _check_peer(session, cases)
    models = {case.model.key: case for case in cases}.values()
    for case in models:
        if not case.model.manifest.source.is_download:
            continue
        with contextlib.suppress(HarnessError):  # it is reported by the model's own cases
            session.sources.file_of(case.model)
    sized = {(case.model.key, case.sizes.label): case for case in cases}.values()
    return replace(
        session, timed_cases=plan.timed_cases, sizes_in_use=_sizes_in_use(session, sized)
    )


def _check_peer(session: Session, cases: Iterable[Case]) -> None:
    """Machines with no GPU share the setting, so that is checked only where it is used."""
    if session.peer is None or not session.config.options.peer_python:
        return
    peers = [peer for case in cases for peer in session.backend_of(case).device_peers]
    if not peers:
        raise UsageError("--peer-python has no effect without --target=cuda")
    session.peer.version_for(peers[0])


def _check_pipeline(session: Session, case: Case) -> None:
    job = CheckPipeline(pipeline_of(session, case), session.target_of(case).config)
    try:
        session.tvm.ask(job)
    except UsageError as error:
        raise UsageError(f"the pipeline {case.level.name!r}: {error}") from None


def _sizes_in_use(session: Session, cases: Iterable[Case]) -> frozenset[str]:
    """The given size names that some model has. It stops reading models once all are found."""
    found: set[str] = set()
    for case in cases:
        if {*case.sizes.dims, *case.sizes.shapes} - found:
            info = describe_model(session, case.model)
            inputs = () if isinstance(info, Stop) else info.inputs
            found |= {*symbols(inputs), *(each.name for each in inputs)}
    return frozenset(found)
