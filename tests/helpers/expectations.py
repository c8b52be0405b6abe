"""Results that are made without TVM, and their status under stored expectations."""

from tvm_harness.core.result import CaseResult, Failure, Outcome, Status
from tvm_harness.failures.expectations import status_of
from tvm_harness.store.expectations import Expectations


def result(outcome="wrong-values", signature="s", error=0.01, model="m", level=0, **more):
    outcome = Outcome(outcome)
    failure = None if outcome == "pass" else Failure(outcome, "compare", "", signature, error=error)
    place = {"id": model, "suite": "accuracy", "model": model, "model_key": model}
    fields = {"target": "llvm", "target_kind": "llvm", "tvm_version": "0.27.0", **place, **more}
    return CaseResult(opt_level=level, outcome=outcome, status=Status.OK, failure=failure, **fields)


def status(folder, seen):
    return status_of(seen, Expectations(folder).of_case(seen))[0]
