"""The one answer to whether two failures are the same."""

import dataclasses
import re
from collections.abc import Sequence

from msgspec.structs import replace

from tvm_harness.compare.outputs import Fault, Judgement
from tvm_harness.compare.repeats import SECOND_RUN
from tvm_harness.core.hunt import Defect
from tvm_harness.core.record import Record
from tvm_harness.core.result import CaseResult, Failure, Outcome, WrongOutput
from tvm_harness.failures.signatures import generalised, is_match

_STAGE = "compare"
_ERROR_GROWTH = 10
_MAX_PICTURES = 2
_INTRINSIC = re.compile(r"\btirx?\.\w+")


class Origin(Record, frozen=True):
    """Failures of equal origin are one defect, for expectations, `diff`, triage and reports."""

    outcome: Outcome
    signature: str
    # A mismatch is known only by the names of outputs, which mean nothing outside their model.
    model: str = ""

    @property
    def in_any_subgraph(self) -> "Origin":
        """A part of a model has outputs of its own, so of a mismatch only the outcome is left."""
        return replace(self, signature="", model="") if self.outcome.is_wrong_answer else self


def origin_of(failure: Failure, model: str = "") -> Origin:
    """`model` is needed only where the failures of several models are held together."""
    owner = model if failure.stage == _STAGE else ""
    return Origin(failure.outcome, generalised(failure.signature) or failure.message, owner)


def is_alike(one: Failure | None, other: Failure | None) -> bool:
    """For a model and a part of it."""
    if one is None or other is None:
        return False
    return origin_of(one).in_any_subgraph == origin_of(other).in_any_subgraph


def is_alike_in_any_operator(one: Failure | None, other: Failure | None) -> bool:
    """For a model, and that model with another operator in the place of one."""
    if one is None or other is None:
        return False
    said = (_message_part(origin_of(each).in_any_subgraph.signature) for each in (one, other))
    where = ((each.outcome, each.stage, each.pass_name) for each in (one, other))
    return len(set(zip(said, where, strict=True))) == 1


def is_same_defect(one: Defect, other: Defect) -> bool:
    """Once both are shrunk. One error, raised in one place, is one defect whatever led to it."""
    if (one.outcome, one.guilty_pass) != (other.outcome, other.guilty_pass):
        return False
    if one.operators == other.operators or (
        one.guilty_pass and one.keeps_state and other.keeps_state
    ):
        return True
    is_raised = one.outcome in (Outcome.IMPORT_ERROR, Outcome.COMPILE_ERROR, Outcome.RUN_ERROR)
    # An index out of bounds in two unrelated operators is two defects.
    is_related = one.guilty_pass or set(one.operators).intersection(other.operators)
    is_in_one_place = bool(is_related or _INTRINSIC.search(one.signature))
    return (
        is_raised
        and is_in_one_place
        and _message_part(one.signature) == _message_part(other.signature)
    )


def keeps_state(failure: Failure) -> bool:
    """Whether the build's first run is right, and its second is not."""
    return SECOND_RUN in failure.signature


def _message_part(signature: str) -> str:
    """Without the operator at which it came to light."""
    return _INTRINSIC.sub("_", signature.rpartition(" | ")[2])


def is_recorded_as(failure: Failure, outcome: Outcome, signature: str) -> bool:
    origin = origin_of(failure)
    return origin.outcome is outcome and is_match(signature, origin.signature)


def worsening(
    error: float | None, outputs: Sequence[WrongOutput], result: CaseResult
) -> str | None:
    """How a result is worse than a failure of the same origin that had this error and outputs."""
    if result.failure is not None and _has_grown(error, result.failure.error):
        return f"the error grew from {error:.2g} to {result.failure.error:.2g}"
    before = {output.name: output for output in outputs}
    for now in result.wrong_outputs if before else ():
        if (was := before.get(now.name)) is None:
            return f"output {now.name} is wrong too"
        if was.finite and not now.finite:
            return f"output {now.name} now has NaN or infinity"
        for aspect, old, new in (("shape", was.shape, now.shape), ("dtype", was.dtype, now.dtype)):
            if new and new != old and (old or was.error is not None):
                return f"output {now.name} now has the {aspect} {new}" + f", not {old}" * bool(old)
        if now.error is not None and (was.shape or was.dtype):
            return f"output {now.name} now has wrong values"
        if _has_grown(was.error, now.error):
            return f"the error of output {now.name} grew from {was.error:.2g} to {now.error:.2g}"
    return None


def _has_grown(before: float | None, after: float | None) -> bool:
    return before is not None and bool(after and after >= _ERROR_GROWTH * before)


def mismatch_of(judgement: Judgement, operator: str | None = None) -> Failure | None:
    """`operator` is the one under test, in a model that is there to test one."""
    if judgement.aspect is None:
        return None
    outcome = Outcome("wrong-shape" if judgement.aspect == "count" else f"wrong-{judgement.aspect}")
    signature = mismatch_prefix(operator) + judgement.subject
    outputs = tuple(_wrong_output(name, fault) for name, fault in judgement.faults.items())
    about = Failure(outcome, _STAGE, judgement.message, signature, operator=operator)
    worst = sorted(judgement.wrong, key=lambda name: -judgement.wrong[name])
    error_maps = ((name, judgement.faults[name].error_map) for name in worst)
    pictures = tuple(dataclasses.replace(each, output=name) for name, each in error_maps if each)
    return replace(about, error=judgement.error, outputs=outputs, pictures=pictures[:_MAX_PICTURES])


def _wrong_output(name: str, fault: Fault) -> WrongOutput:
    if not isinstance(fault.found, str):
        return WrongOutput(name, error=fault.found, finite=fault.is_finite)
    if fault.aspect == "shape":
        return WrongOutput(name, shape=fault.found, finite=fault.is_finite)
    return WrongOutput(name, dtype=fault.found, finite=fault.is_finite)


def mismatch_prefix(operator: str | None) -> str:
    """What the signatures of all the mismatches of one operator begin with."""
    return f"{_STAGE} | {operator} | " if operator else f"{_STAGE} | "
