"""Checks a build's runs on one input set: each must be correct and must not modify the inputs."""

from collections.abc import Sequence
from dataclasses import replace

from tvm_harness.compare.outputs import Fault, Judgement, Measure, judge_outputs
from tvm_harness.compare.rules import Criteria, distances
from tvm_harness.compare.spread import tensors_in
from tvm_harness.wire.runs import ModelRun
from tvm_harness.wire.tensors import Value

SECOND_RUN = "second run | "


def judge_runs(
    criteria: Criteria, runs: Sequence[ModelRun], expected: Sequence[Value], measure: Measure
) -> Judgement:
    first, *later = runs
    found = judge_outputs(criteria, first.outputs, expected, measure)
    for again in later:
        pairs = zip(criteria.names, first.outputs, again.outputs, strict=False)
        changed = [n for n, a, b in pairs if not criteria.rules[n].is_random and not _is_same(a, b)]
        if not changed:
            continue
        second = judge_outputs(criteria, again.outputs, expected, measure)
        if again.threads > 1 and (found.aspect or second.aspect):
            found = _nondeterministic(found, second, changed, again.threads)
            break
        found = _with_second(found, second, changed)
    for position in sorted({position for run in runs for position in run.overwritten}):
        name = criteria.inputs[position]
        text = f"the build overwrote its input {name}, which belongs to the caller"
        found = _with_faults(found, text, {f"input {name}": Fault("values", text, None, None)})
        found = replace(found, subject=found.subject or "input overwritten")
    return found


def _nondeterministic(
    first: Judgement, other: Judgement, changed: Sequence[str], threads: int
) -> Judgement:
    """The first run had one thread. How wrong a run is depends on chance, so that is not kept."""
    wrong = other if other.aspect else first
    faults = {
        name: replace(fault, aspect="runs", found=None, is_finite=None, elements=None)
        for name, fault in wrong.faults.items()
    }
    lines = [
        f"runs on the same inputs disagree in output {', '.join(changed)}, with {threads} threads",
        "it is wrong with one thread too"
        if first.aspect
        else "it is right with one thread, so a parallel loop has a data race",
        wrong.message,
    ]
    subject = f"outputs {', '.join(faults)}"
    message = "\n".join(lines)
    return replace(
        wrong, aspect="runs", message=message, error=None, faults=faults, subject=subject
    )


def _with_second(first: Judgement, second: Judgement, changed: Sequence[str]) -> Judgement:
    disagree = f"two runs on the same inputs disagree in output {', '.join(changed)}"
    if first.aspect is None and second.aspect is None:
        return replace(first, notes=(*first.notes, f"{disagree}, but only within rounding error"))
    if first.aspect is None:
        message = f"the first run is right, and the second run is wrong: {second.message}"
        return replace(second, message=message, subject=f"{SECOND_RUN}{second.subject}")
    # These values may be uninitialised memory, so the size of their error means nothing.
    faults = {
        name: replace(fault, found=None, is_finite=None, elements=None)
        for name, fault in (second.faults | first.faults).items()
        if name in changed and fault.aspect == "values"
    }
    cause = "so the build keeps state, or reads memory that it never wrote"
    found = _with_faults(first, f"{disagree}, {cause}", faults)
    return replace(found, error=None) if faults else found


def _with_faults(found: Judgement, line: str, faults: dict[str, Fault]) -> Judgement:
    return replace(
        found,
        aspect=found.aspect or "values",
        message=f"{found.message}\n{line}".strip(),
        faults=found.faults | faults,
    )


def _is_same(one: Value, other: Value) -> bool:
    ours, theirs = list(tensors_in(one)), list(tensors_in(other))
    return [(t.shape, t.dtype) for t in ours] == [(t.shape, t.dtype) for t in theirs] and not any(
        distances(a, b).any() for a, b in zip(ours, theirs, strict=True)
    )
