"""How a case changed between two runs. `diff`, `upgrade` and the reports all use this rule."""

import pytest
from msgspec.structs import replace

from tests.helpers.invented import DEAD, case, timed
from tvm_harness.core.result import Status
from tvm_harness.failures.changes import CaseState, Change, classify

PASSED, SLOW = case(), timed(verdict="regressed", ratio=1.3)


def failed(outcome="crash", message="it broke", error=None):
    result = case(outcome=outcome, status="new-failure", message=message)
    return replace(result, failure=replace(result.failure, error=error))


@pytest.mark.parametrize(
    ("before", "after", "change"),
    [
        (PASSED, PASSED, Change.SAME),
        (PASSED, failed(), Change.BROKE),
        (failed(), PASSED, Change.FIXED),
        (failed(), failed(), Change.SAME),
        (failed(), failed(message="another"), Change.DIFFERENT),
        (failed("compile-error"), failed("wrong-values", error=0.1), Change.WORSE),
        (failed("wrong-values", error=0.01), failed("wrong-values", error=0.02), Change.SAME),
        (failed("wrong-values", error=0.01), failed("wrong-values", error=0.5), Change.WORSE),
        (PASSED, DEAD, Change.NOT_COMPARED),
        (DEAD, failed(), Change.NOT_COMPARED),
        (timed(), SLOW, Change.BROKE),
        (failed(), SLOW, Change.BROKE),
        (SLOW, SLOW, Change.SAME),
        (SLOW, timed(), Change.FIXED),
        (SLOW, timed(verdict="recorded"), Change.NOT_COMPARED),
        (SLOW, timed(verdict="inconclusive"), Change.NOT_COMPARED),
    ],
)
def test_a_change(before, after, change):
    assert classify(CaseState.of(before), CaseState.of(after)) is change


@pytest.mark.parametrize(
    ("after", "change"),
    [
        (failed(), Change.SAME),
        (failed(message="another"), Change.DIFFERENT),
        (replace(failed(), status=Status.DIFFERENT), Change.WORSE),
        (PASSED, Change.FIXED),
    ],
)
def test_a_change_in_a_history_that_keeps_no_full_results(after, change):
    states = (replace(CaseState.of(result), result=None) for result in (failed(), after))
    assert classify(*states) is change
