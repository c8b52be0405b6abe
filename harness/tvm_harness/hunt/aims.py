"""Checks what a hunt is aimed at, and reports an aim that its graphs did not reach."""

from collections.abc import Iterator, Mapping, Sequence

from tvm_harness.core.case import Level
from tvm_harness.core.errors import UsageError
from tvm_harness.core.evidence import Part, Unchecked
from tvm_harness.hunt.jobs import ListGeneratedOperators
from tvm_harness.hunt.options import Aim
from tvm_harness.hunt.pass_order import PASSES
from tvm_harness.matrix.levels import BUILT_IN, find_level
from tvm_harness.steps.session import Session
from tvm_harness.wire.words import nearest, plural


def checked_operators(session: Session, names: Sequence[str]) -> tuple[str, ...]:
    importable = session.tvm.installation.operators
    generated = session.onnx.ask(ListGeneratedOperators(importable)) if names else []
    for name in names:
        if name not in importable:
            advice = nearest(name, importable)
            raise UsageError(f"--operator: this TVM's importer has no {name!r}; {advice}")
        if name not in generated:
            advice = (
                f"check ONNX's tests of it: pytest suites/test_conformance.py --operator={name}"
            )
            raise UsageError(f"--operator: a hunt cannot generate {name}; {advice}")
    return tuple(dict.fromkeys(names))


def levels_for(passes: Sequence[str], levels: Sequence[Level]) -> tuple[list[Level], list[str]]:
    """The levels with any built-in one that a pass needs, and the passes that are left to add."""
    levels, missing = list(levels), []
    for name in dict.fromkeys(passes):
        if any(step.name == name for level in levels for step in level.passes):
            continue
        having = [n for n, steps in BUILT_IN.items() if any(step.name == name for step in steps)]
        if name in PASSES:
            missing.append(name)
        elif having and not (level := find_level(having[0], {})).applies_database:
            levels.append(level)
        elif not any(level.has_functions for level in levels):  # a function may return that pass
            known = {*PASSES, *(step.name for steps in BUILT_IN.values() for step in steps)}
            remedy = "For any other pass, give a pipeline that has it as --opt-level"
            raise UsageError(f"--pass: no level runs {name!r}; {nearest(name, known)} {remedy}")
    return levels, missing


def missed_aims(
    aim: Aim, graphs: int, checked: Mapping[str, int], changed: Mapping[str, int]
) -> Iterator[Unchecked]:
    """`checked` counts the graphs for each operator, and `changed` those for each pass."""
    some = f"none of {plural(graphs, 'graph')}"
    for name in aim.operators:
        if not checked.get(name):
            yield Unchecked(Part.RUN, name, f"{some} with {name} could be checked", is_needed=True)
    for name in aim.passes:
        if not changed.get(name):
            yield Unchecked(Part.RUN, name, f"{name} changed {some}", is_needed=True)
