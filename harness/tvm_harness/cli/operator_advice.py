"""Warns about a model's operators, based on the conformance suite's expectations."""

from collections.abc import Sequence
from typing import TypeVar

from tvm_harness.core.case import Case
from tvm_harness.core.expectation import Expectation
from tvm_harness.core.model import ModelSpec
from tvm_harness.core.record import Record
from tvm_harness.failures.mismatches import mismatch_prefix
from tvm_harness.steps.failures import Stop, step
from tvm_harness.steps.model_files import open_model
from tvm_harness.steps.session import Session
from tvm_harness.store.expectations import Expectations
from tvm_harness.store.project import shipped_project
from tvm_harness.suites.conformance import CONFORMANCE
from tvm_harness.wire.job import Job
from tvm_harness.wire.releases import release_of
from tvm_harness.workers.log import Log
from tvm_harness.workers.reference.jobs import ListTestTraits, ListTraits

R = TypeVar("R")


class OperatorAdvice(Record, frozen=True):
    unsupported: list[str]
    # For each operator, the ONNX tests in which TVM gives a wrong answer.
    known_wrong: dict[str, list[str]]
    # The unsupported operators that are the model's own functions.
    local_functions: list[str]


def advise_on(session: Session, cases: Sequence[Case]) -> dict[str, OperatorAdvice]:
    """The advice for each model that can be read."""
    advice = {}
    wrong = _wrong_answers(session)
    for spec in {case.model.key: case.model for case in cases if case.model.test is None}.values():
        if not isinstance(found := _advise(session, spec, wrong), Stop):
            advice[spec.name] = found
    return advice


def _wrong_answers(session: Session) -> list[Expectation]:
    known = session.expectations.of_suite(CONFORMANCE.name)
    known = known or Expectations(shipped_project() / "results").of_suite(CONFORMANCE.name)
    release = release_of(session.tvm.version)
    found = (each for group in known.values() for each in group)
    return [e for e in found if e.outcome.is_wrong_answer and e.first <= release <= e.last]


@step
def _advise(session: Session, spec: ModelSpec, wrong: list[Expectation]) -> OperatorAdvice:
    """A test is relevant only if one of the model's nodes has all the traits of the test's node."""
    with Log(spec.name, session.progress) as log, session.reference_worker(log) as worker:
        model = open_model(session, spec, worker, log)
        known_wrong = {}

        def ask(job: Job[R], key: object) -> R:
            kind: type[R] = job.result_type()
            key = (session.onnx.versions, key)
            return session.cache.get("traits", key, kind, lambda _: worker.call(job)).value

        for operator in model.info.operators:
            prefix = mismatch_prefix(operator)
            if failing := sorted({e.key.model for e in wrong if e.signature.startswith(prefix)}):
                nodes = ask(ListTraits(model.path), [model.digest]).get(operator, [])
                tests = ask(ListTestTraits(operator), operator)
                known_wrong[operator] = [
                    name
                    for name in failing
                    if any(set(tests.get(name, ())) <= set(n) for n in nodes)
                ]
    info = model.info
    unsupported = [name for name in info.operators if session.lacks_converter(spec, name)]
    met = {operator: names for operator, names in known_wrong.items() if names}
    return OperatorAdvice(unsupported, met, [n for n in unsupported if n in info.functions])
