"""Finds a form of the level `fast` that passes, when the whole of it meets a defect."""

from collections.abc import Callable

from msgspec.structs import replace

from tvm_harness.report.culprits import culprit_of
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import Variation, Workaround, vary
from tvm_harness.triage.blame import find_blame


def work_around(
    session: Session, failing: Variation, passing: Variation | None, say: Callable[[str], None]
) -> Workaround:
    """`passing` is any other level that passes."""
    assert failing.seen.failure is not None
    blame = find_blame(session, failing, passing, say)
    failure = failing.seen.failure
    culprit = culprit_of(blame.guilty_pass, blame.fault)
    text = f"{failing.case.level.name} meets a defect in {culprit}"
    text += f" ({failure.outcome}: {failure.first_line})"
    if blame.workaround is None:
        return Workaround(f"{text}, and leaving out a pass does not avoid it", None)
    other = vary(session, replace(failing.case, level=blame.workaround))
    return Workaround(f"{text}; {blame.workaround.name} passes", other if other.passed else None)
