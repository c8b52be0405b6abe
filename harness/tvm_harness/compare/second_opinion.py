"""Decides whether a mismatch is TVM's fault, or that of the reference or of an undefined result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, get_args

import numpy as np

from tvm_harness.compare.outputs import Aspect, Judgement, Measure
from tvm_harness.compare.repeats import judge_runs
from tvm_harness.compare.rules import Criteria
from tvm_harness.compare.spread import Noise, tensors_in
from tvm_harness.wire.runs import ModelRun
from tvm_harness.wire.tensors import Value


@dataclass(frozen=True)
class Opinion:
    """What there is to say against a model's expected outputs. It does not depend on TVM."""

    # Each place where ONNX's evaluator disagrees with onnxruntime, with the expected outputs that
    # result if the evaluator is believed there.
    corrections: tuple[tuple[str, list[Value]], ...] = ()
    # The first result that ONNX leaves undefined, and a mask of the elements of each output that
    # depend on such results. A scalar mask stands for a whole output, including its shape.
    undefined_at: str = ""
    undefined: tuple[Value, ...] = ()
    # The nodes for which the evaluator was too slow, in words.
    unasked: str = ""


def judge_build(
    criteria: Criteria,
    runs: Sequence[ModelRun],
    expected: Sequence[Value],
    measure: Measure,
    ask: Callable[[], Opinion],
) -> Judgement:
    """The verdict on a build's runs on one input set. `ask` is slow, so it comes last."""

    def against(outputs: Sequence[Value], judged: Sequence[ModelRun]) -> Judgement:
        return judge_runs(criteria, judged, outputs, partial(_noise_that_fits, measure, outputs))

    found = against(expected, runs)
    is_in_outputs = not found.faults.keys().isdisjoint(criteria.names)
    if found.aspect == "runs" or not is_in_outputs or criteria.is_definitive:
        return found
    opinion = ask()
    if opinion.undefined_at:
        runs = [_with_expected_values(run, expected, opinion.undefined) for run in runs]
        if (found := against(expected, runs)).aspect is None:
            return _without_undefined(found, criteria, opinion)
    for where, outputs in opinion.corrections:
        other, disagree = against(outputs, runs), f"the references disagree at {where}"
        if other.aspect is None:
            return replace(other, dispute=f"{disagree}; TVM matches the evaluator")
        if _is_closer(other, found):
            return _with_line(other, f"{disagree}; this is the comparison with the evaluator")
    if opinion.corrections:
        where = opinion.corrections[0][0]
        return _with_line(found, f"the references disagree at {where}; TVM matches neither")
    return _with_line(found, opinion.unasked)


def opinion_as_values(opinion: Opinion) -> list[Value]:
    """Convert it to the contents of a tensor file."""
    places = [where for where, _ in opinion.corrections]
    texts = np.array([opinion.undefined_at, opinion.unasked, *places])
    return [texts, list(opinion.undefined), *(outputs for _, outputs in opinion.corrections)]


def opinion_from_values(values: list[Any]) -> Opinion:
    texts, undefined, *outputs = values
    undefined_at, unasked, *places = map(str, texts)
    corrections = tuple(zip(places, outputs, strict=True))
    return Opinion(corrections, undefined_at, tuple(undefined), unasked)


def _noise_that_fits(measure: Measure, expected: Sequence[Value], runs: int) -> Noise | str:
    """Noise is measured in onnxruntime, whose shapes may not be the expected ones."""
    if isinstance(noise := measure(runs), str):
        return noise
    measured = [[spread.largest.shape for spread in each] for each in noise.spreads]
    if measured != [[tensor.shape for tensor in tensors_in(value)] for value in expected]:
        return "onnxruntime's outputs have other shapes"
    return noise


def _with_expected_values(
    run: ModelRun, expected: Sequence[Value], masks: Sequence[Value]
) -> ModelRun:
    outputs = list(run.outputs)
    for place, (ours, theirs, mask) in enumerate(zip(outputs, expected, masks, strict=False)):
        if not (isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray)):
            continue
        if not isinstance(mask, np.ndarray) or ours.dtype != theirs.dtype:
            continue
        if not mask.ndim:
            outputs[place] = theirs if mask else ours
        elif ours.shape == theirs.shape == mask.shape:
            outputs[place] = np.where(mask, theirs, ours)
    return replace(run, outputs=outputs)


def _without_undefined(found: Judgement, criteria: Criteria, opinion: Opinion) -> Judgement:
    uncompared, masks = dict(found.uncompared), list(map(np.asarray, opinion.undefined))
    for name, mask in zip(criteria.names, masks, strict=False):
        if mask.any():
            part = f"{np.count_nonzero(mask)} of the {mask.size} elements of " * (not mask.all())
            uncompared[name] = (
                f"{part}output {name} could not be compared, because ONNX does not define "
                f"{opinion.undefined_at}; give the inputs a `range` that avoids this"
            )
    without_values = {*found.uncompared, *found.without_values}
    pairs = zip(criteria.names, masks, strict=False)
    is_empty = all(mask.all() or name in without_values for name, mask in pairs)
    return replace(found, uncompared=uncompared, is_empty=found.is_empty or is_empty)


def _is_closer(one: Judgement, other: Judgement) -> bool:
    def rank(each: Judgement) -> tuple[int, int]:
        return get_args(Aspect).index(each.aspect), -len(each.faults)

    return rank(one) > rank(other)


def _with_line(found: Judgement, line: str) -> Judgement:
    return replace(found, message=f"{found.message}\n{line}".strip())
