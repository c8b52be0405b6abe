"""ONNX's operator tests, against the outputs that ONNX expects."""

from msgspec.structs import replace

from tvm_harness.core.case import Case
from tvm_harness.core.result import Failure, Outcome
from tvm_harness.failures.mismatches import mismatch_of
from tvm_harness.matrix.matrix import Matrix, Selection
from tvm_harness.steps.observation import Observation
from tvm_harness.steps.observe import observe
from tvm_harness.steps.session import Session
from tvm_harness.suites.suite import Suite
from tvm_harness.workers.log import Log


def _select(_: Session, matrix: Matrix, usual: Selection) -> Selection:
    levels = usual.levels if matrix.options.opt_level else matrix.find_levels([0])
    return replace(usual, models=matrix.operator_tests(), levels=levels)


def _check(session: Session, case: Case, log: Log) -> Observation:
    if (test := case.model.test) is None:
        text = f"{case.model.name} is not one of ONNX's operator tests"
        return Observation().failed(Failure(Outcome.BAD_INPUT, "reference", text))
    if test.is_random:
        failure = Failure(
            Outcome.UNSUPPORTED, "compare", "the harness cannot check a random result"
        )
        return Observation((failure,), operator=test.operator)
    seen = replace(observe(session, case, log), operator=test.operator)
    wrong = seen.first_mismatch
    if wrong is None:
        return seen
    mismatch = mismatch_of(wrong.judgement, test.operator)
    seen = replace(seen, failures=(mismatch,))
    # An operator test's only note is that onnxruntime disagrees with it too.
    return seen.with_line(seen.model.notes[0]) if seen.model and seen.model.notes else seen


CONFORMANCE = Suite("conformance", _check, _select, is_opt_in=True, is_by_operator=True)
