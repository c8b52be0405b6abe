"""Reduces a case that an upgrade broke, and finds where the two TVMs start to differ on it."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.core.case import Case, Sizes
from tvm_harness.core.errors import HarnessError
from tvm_harness.core.upgrade import Difference
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import vary
from tvm_harness.suites.shapes import SHAPES
from tvm_harness.triage.investigation import run_levels, trace_failure
from tvm_harness.triage.stages import stages_of
from tvm_harness.upgrade.divergence import divergence_of


def traced(
    old: Session,
    new: Session,
    case: Case,
    broke: Difference,
    budget: float,
    say: Callable[[str], None],
) -> Difference:
    """A subgraph is kept only if it has the same outcome under the old TVM as the whole model."""

    def is_as_before(session: Session, part: Case) -> bool:
        return vary(replace(old, cache=session.cache), part).seen.outcome is broke.before

    try:
        *below, failing = run_levels(new, [case], say)
        if failing.passed:
            is_type_failure = broke.suite == SHAPES.name
            why = "its outputs are right" if is_type_failure else "it passed when it was run again"
            return replace(broke, untraced=why)
        passing = [each for each in below if each.passed]
        found = trace_failure(new, [*passing, failing], budget, None, say, is_as_before)
    except HarnessError as error:
        return replace(broke, untraced=str(error))
    if found.was_interrupted:
        raise KeyboardInterrupt
    spec = case.model.part_in(Path(str(found.reduced_model)))
    reduced = replace(case, model=spec, sizes=Sizes(), prepare=None)
    return replace(
        broke,
        at_fault=found.culprit,
        reduced_nodes=found.reduced_nodes,
        ran_out_of_time=found.ran_out_of_time,
        reduced_model=found.reduced_model,
        reproducer=found.reproducer,
        divergence=divergence_of(stages_of(old, reduced), stages_of(new, reduced)),
    )
