"""Turns a comparison that found wrong outputs into a failure."""

import dataclasses

from msgspec.structs import replace

from tvm_harness.compare.outputs import Aspect, Fault, Judgement
from tvm_harness.core.result import Failure, Outcome, WrongOutput
from tvm_harness.failures.origin import COMPARE_STAGE

_MAX_PICTURES = 2
_OUTCOMES: dict[Aspect, Outcome] = {
    "count": Outcome.WRONG_SHAPE,
    "shape": Outcome.WRONG_SHAPE,
    "dtype": Outcome.WRONG_DTYPE,
    "values": Outcome.WRONG_VALUES,
    "runs": Outcome.NONDETERMINISTIC,
}


def mismatch_of(judgement: Judgement, operator: str | None = None) -> Failure | None:
    """`operator` is the operator under test, for one of ONNX's operator tests."""
    if judgement.aspect is None:
        return None
    outcome = _OUTCOMES[judgement.aspect]
    signature = mismatch_prefix(operator) + judgement.subject
    outputs = tuple(_wrong_output(name, fault) for name, fault in judgement.faults.items())
    about = Failure(outcome, COMPARE_STAGE, judgement.message, signature, operator=operator)
    worst = sorted(judgement.wrong, key=lambda name: -judgement.wrong[name])
    error_maps = ((name, judgement.faults[name].error_map) for name in worst)
    pictures = tuple(dataclasses.replace(each, output=name) for name, each in error_maps if each)
    return replace(about, error=judgement.error, outputs=outputs, pictures=pictures[:_MAX_PICTURES])


def _wrong_output(name: str, fault: Fault) -> WrongOutput:
    if not isinstance(fault.found, str):
        return WrongOutput(name, error=fault.found, finite=fault.is_finite, elements=fault.elements)
    if fault.aspect == "shape":
        return WrongOutput(name, shape=fault.found, finite=fault.is_finite)
    return WrongOutput(name, dtype=fault.found, finite=fault.is_finite)


def mismatch_prefix(operator: str | None) -> str:
    """The common prefix of the signatures of one operator's mismatches."""
    return f"{COMPARE_STAGE} | {operator} | " if operator else f"{COMPARE_STAGE} | "
