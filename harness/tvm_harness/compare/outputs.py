"""Compares a model's outputs with the expected ones: count, shapes and dtypes, then values."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

import numpy as np

from tvm_harness.compare.allowance import (
    Allowance,
    by_tolerance,
    measured_allowance,
    strict_allowance,
    unmeasured_allowance,
)
from tvm_harness.compare.rules import Criteria, Rule, UnorderedGroup, is_text_tensor, widened
from tvm_harness.compare.spread import Noise, tensors_in
from tvm_harness.compare.unordered import compare_rows, compare_top_k
from tvm_harness.compare.values import ValueDifference, compare_values, error_between, looseness_of
from tvm_harness.wire.error_map import ErrorMap
from tvm_harness.wire.tensors import Value
from tvm_harness.wire.words import format_shape, plural

# Runs the reference with noise, at most the given number of times, or returns why it cannot. This
# is slow.
Measure = Callable[[int], Noise | str]
Aspect = Literal["count", "shape", "dtype", "values", "runs"]
# None selects the strict check. A string says why noise could not be measured.
Basis = Noise | str | None

_NOISE_RUN_COUNTS = (4, 16, 128)
_MAX_SHOWN = 5
_MUCH, _LOOSE = 0.1, 0.2


@dataclass(frozen=True)
class Fault:
    """What is wrong with one output, or with one group of them."""

    aspect: Aspect
    text: str
    # The actual shape or dtype, or the error of the values. None if two runs disagree.
    found: str | float | None
    # Whether it has no more NaN or infinite elements than the reference.
    is_finite: bool | None
    error_map: ErrorMap | None = None
    # How many elements exceed their allowance, if that is known.
    elements: int | None = None


@dataclass(frozen=True)
class NoValues:
    """Why an output that agrees has shown nothing about its values."""

    reason: str
    # False for an output that may be empty for every input, and so have no values to get wrong.
    is_needed: bool = True


@dataclass(frozen=True)
class Judgement:
    # The first aspect in which any output differs, or None if all are correct.
    aspect: Aspect | None = None
    message: str = ""
    # The outputs that differ in that aspect, each with its error.
    wrong: dict[str, float] = field(default_factory=dict)
    error: float | None = None
    notes: tuple[str, ...] = ()
    # Every wrong output, in any aspect.
    faults: dict[str, Fault] = field(default_factory=dict)
    # Reasons why a pass proves less than usual.
    warnings: tuple[str, ...] = ()
    # Distinguishes this mismatch from other mismatches of the same model.
    subject: str = ""
    # For each output that was not compared in full: a sentence that says why.
    uncompared: dict[str, str] = field(default_factory=dict)
    without_values: dict[str, NoValues] = field(default_factory=dict)
    # Whether no value of any output was compared.
    is_empty: bool = False
    # Where the references disagree, and which one TVM matches.
    dispute: str = ""


def judge_outputs(
    criteria: Criteria, actual: Sequence[Value], expected: Sequence[Value], measure: Measure
) -> Judgement:
    """`expected` has the model's outputs, followed by the input of each TopK in `criteria`."""
    count = len(criteria.names)
    if len(actual) != count:
        counts = f"{plural(len(actual), 'output')} came back, and the model has {count}"
        return Judgement("count", counts, subject="output count")
    pairs = dict(zip(criteria.names, zip(actual, expected[:count], strict=True), strict=True))
    faults = _unlike(pairs, "dtype", _dtype) | _unlike(pairs, "shape", _shape)
    loose = _loosely_shaped(criteria, pairs, faults, measure)
    uncompared = {
        n: f"rounding decides the shape of output {n}, so it is not compared" for n in loose
    }
    warnings = list(uncompared.values())
    uncompared |= {
        name: about_random(name) for name, rule in criteria.rules.items() if rule.is_random
    }
    settled = {*faults, *uncompared}
    faults = {name: faults[name] for name in criteria.names if name in faults and name not in loose}
    grouped = {name for group in criteria.groups for name in group.outputs}
    subjects: list[str | UnorderedGroup] = [n for n in criteria.names if n not in settled | grouped]
    subjects += [group for group in criteria.groups if settled.isdisjoint(group.outputs)]
    notes, errors, without_values = list[str](), dict[str, float](), dict[str, NoValues]()
    for subject in subjects:
        names = (subject,) if isinstance(subject, str) else subject.outputs
        name, found, basis = (
            ", ".join(names),
            *_settle(subject, criteria, actual, expected, measure),
        )
        ours, theirs = ([pairs[each][side] for each in names] for side in (0, 1))
        errors[name], size = found.error, sum(tensor.size for tensor in tensors_in(theirs))
        if lack := _lack_of_values(criteria, names, size, found, basis):
            without_values[name] = lack
        if found.message is not None:
            text = found.message
            if isinstance(basis, str):
                text += f"\nits allowance could not be measured: {basis}"
            faults[name] = Fault(
                "values", text, found.error, _is_finite(ours, theirs), found.error_map, found.wrong
            )
        elif isinstance(basis, str):
            rule = " or ".join(_bases(names, criteria, expected, basis))
            remark = f"output {name} may differ by {rule}; its allowance could not be measured"
            (notes if criteria.is_definitive else warnings).append(f"{remark}: {basis}")
        elif basis and found.free > _MUCH * size:
            free = f"{found.free} of the {size} elements of output {name} were allowed to differ"
            warnings.append(f"{free}, since rounding alone moves them far")
        elif basis and (share := _looseness(names, criteria, expected, basis)) > _LOOSE:
            wide = f"the median allowance of output {name} is {share:.0%} of its standard deviation"
            warnings.append(f"{wide}, so only a large or a systematic error would be found")
    if faults:
        return _mismatch(faults, errors)
    error = max(errors.values(), default=None)
    found_nothing = Judgement(error=error, notes=tuple(notes), warnings=tuple(warnings))
    is_empty = len(without_values) == len(subjects)
    return replace(
        found_nothing, uncompared=uncompared, without_values=without_values, is_empty=is_empty
    )


def _lack_of_values(
    criteria: Criteria, names: Sequence[str], size: int, found: ValueDifference, basis: Basis
) -> NoValues | None:
    if criteria.is_definitive:
        return None  # one of ONNX's tests, whose point may be an empty output
    output = f"output {', '.join(names)}"
    if size == 0:
        reason = f"{output} is empty for every input set; give it an input that has a result"
        return NoValues(reason, is_needed=criteria.has_loose_shapes)
    if all((criteria.rules[name].tolerance or 0) >= 1 for name in names):
        return NoValues(f"the tolerance of {output} is as large as its values")
    if isinstance(basis, Noise) and found.free == size:
        return NoValues(f"every element of {output} was allowed to differ, in every input set")
    return None


def about_random(name: str) -> str:
    return f"output {name} is random, so its values are not compared"


def _looseness(
    names: Sequence[str], criteria: Criteria, expected: Sequence[Value], noise: Noise
) -> float:
    shares = [0.0]
    for index in map(criteria.names.index, names):
        allowances = allowances_for(index, criteria.rules[criteria.names[index]], expected, noise)
        shares += map(looseness_of, tensors_in(expected[index]), allowances)
    return max(shares)


def _settle(
    subject: str | UnorderedGroup,
    criteria: Criteria,
    actual: Sequence[Value],
    expected: Sequence[Value],
    measure: Measure,
) -> tuple[ValueDifference, Basis]:
    """Measure with more noisy runs, until the values pass or more runs could not excuse them."""
    basis: Basis = None
    found = _compare(subject, criteria, actual, expected, basis)
    names = (subject,) if isinstance(subject, str) else subject.outputs
    is_stated = all(criteria.rules[name].tolerance is not None for name in names)
    for runs in () if is_stated else _NOISE_RUN_COUNTS:
        if found.message is None:
            break
        noise = measure(runs)
        # A round that ran out of time may have fewer runs than the one before it.
        if basis is None or _runs_in(noise) > _runs_in(basis):
            basis, found = noise, _compare(subject, criteria, actual, expected, noise)
        if isinstance(noise, str) or noise.runs < runs:
            break
        if found.is_far and not noise.steps and runs > _NOISE_RUN_COUNTS[0]:
            break
    return found, basis


def _runs_in(basis: Noise | str) -> int:
    return basis.runs if isinstance(basis, Noise) else 0


def _compare(
    subject: str | UnorderedGroup,
    criteria: Criteria,
    actual: Sequence[Value],
    expected: Sequence[Value],
    basis: Basis,
) -> ValueDifference:
    if isinstance(subject, UnorderedGroup):
        return _compare_group(subject, criteria, actual, expected, basis)
    index = criteria.names.index(subject)
    allowances = allowances_for(index, criteria.rules[subject], expected, basis)
    sides = (tensors_in(actual[index]), tensors_in(expected[index]), allowances)
    found = [compare_values(*each) for each in zip(*sides, strict=True)]
    worst = max(
        found, key=lambda each: (bool(each.message), each.error), default=ValueDifference(0.0)
    )
    return replace(worst, free=sum(each.free for each in found))


def allowances_for(
    index: int, rule: Rule, expected: Sequence[Value], basis: Basis
) -> Iterator[Allowance]:
    """The allowance of each tensor in `expected[index]`."""
    for place, reference in enumerate(tensors_in(expected[index])):
        if rule.tolerance is not None:
            basis = f"a stated tolerance of {rule.tolerance:g} of the output's scale"
            yield by_tolerance(reference, rule.tolerance, basis)
        elif basis is None:
            yield strict_allowance(reference, rule)
        elif isinstance(basis, str):
            yield unmeasured_allowance(reference, rule)
        else:
            yield measured_allowance(reference, rule, basis.spreads[index][place], basis)


def _bases(
    names: Sequence[str], criteria: Criteria, expected: Sequence[Value], basis: Basis
) -> list[str]:
    each = (
        allowances_for(criteria.names.index(n), criteria.rules[n], expected, basis) for n in names
    )
    return sorted({allowance.basis for allowances in each for allowance in allowances})


def _compare_group(
    group: UnorderedGroup,
    criteria: Criteria,
    actual: Sequence[Value],
    expected: Sequence[Value],
    basis: Basis,
) -> ValueDifference:
    def amounts(index: int, name: str) -> Value:
        return next(allowances_for(index, criteria.rules[name], expected, basis)).amounts

    places = {name: criteria.names.index(name) for name in group.outputs}
    ours, theirs = (
        {n: np.asarray(side[i]) for n, i in places.items()} for side in (actual, expected)
    )
    if (first := group.outputs[0]) in criteria.top_k_axes:
        index = len(criteria.names) + list(criteria.top_k_axes).index(first)
        allowed = {name: np.asarray(amounts(index, name)) for name in places}
        ranked = np.asarray(expected[index])
        text = compare_top_k(ours, theirs, ranked, allowed, criteria.top_k_axes[first])
    else:
        allowed = {name: np.asarray(amounts(index, name)) for name, index in places.items()}
        text = compare_rows(group, ours, theirs, allowed)
    if text is None:
        return ValueDifference(0.0)
    # Compare sorted values, so that the error does not depend on their order.
    sides = [[np.sort(widened(side[n]), None) for side in (ours, theirs)] for n in places]
    return ValueDifference(max(error_between(*pair) for pair in sides), text)


def _unlike(
    pairs: Mapping[str, tuple[Value, Value]], aspect: Aspect, describe: Callable[[Value], str]
) -> dict[str, Fault]:
    faults = {}
    for name, (ours, theirs) in pairs.items():
        if (found := describe(ours)) != describe(theirs):
            text = f"{aspect} {found}, and should be {describe(theirs)}"
            faults[name] = Fault(aspect, text, found, _is_finite(ours, theirs))
    return faults


def _loosely_shaped(
    criteria: Criteria,
    pairs: Mapping[str, tuple[Value, Value]],
    faults: Mapping[str, Fault],
    measure: Measure,
) -> list[str]:
    """The outputs whose unexpected shape the reference also produces when it runs with noise."""
    shaped = [name for name, fault in faults.items() if fault.aspect == "shape"]
    if (
        not shaped
        or not criteria.has_loose_shapes
        or isinstance(noise := measure(_NOISE_RUN_COUNTS[1]), str)
    ):
        return []
    loose = []
    for name in shaped:
        ours, theirs = pairs[name]
        if isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray):
            (spread,) = noise.spreads[criteria.names.index(name)]
            seen = np.vstack([spread.other_shapes, theirs.shape])
            is_alike = (ours.ndim, ours.dtype) == (theirs.ndim, theirs.dtype)
            if is_alike and np.array_equal(
                np.clip(ours.shape, seen.min(0), seen.max(0)), ours.shape
            ):
                loose.append(name)
    return loose


def _mismatch(faults: Mapping[str, Fault], errors: Mapping[str, float]) -> Judgement:
    aspect = min((fault.aspect for fault in faults.values()), key=get_args(Aspect).index)
    lines = [f"output {name}: {f.text}" for name, f in faults.items() if f.aspect == aspect]
    if len(lines) > _MAX_SHOWN:
        lines[_MAX_SHOWN:] = [f"and {plural(len(lines) - _MAX_SHOWN, 'more output')}"]
    wrong = {name: errors.get(name, 0.0) for name, f in faults.items() if f.aspect == aspect}
    error, subject = max(wrong.values()) or None, f"outputs {', '.join(wrong)}"
    return Judgement(aspect, "\n".join(lines), wrong, error, faults=dict(faults), subject=subject)


def _is_finite(actual: Value, reference: Value) -> bool:
    def count(value: Value) -> int:
        numbers = (tensor for tensor in tensors_in(value) if not is_text_tensor(tensor))
        return sum(int(np.count_nonzero(~np.isfinite(widened(tensor)))) for tensor in numbers)

    return count(actual) <= count(reference)


def _shape(value: Value) -> str:
    if isinstance(value, list):
        return f"sequence({', '.join(map(_shape, value))})"
    return "none" if value is None else format_shape(value.shape)


def _dtype(value: Value) -> str:
    if isinstance(value, list):
        return f"sequence({', '.join(map(_dtype, value))})"
    return "none" if value is None else "string" if is_text_tensor(value) else value.dtype.name
