"""Finds the pass at fault by leaving passes out, since the one that raises is often innocent."""

from collections.abc import Callable
from typing import Literal

from msgspec.structs import replace

from tvm_harness.core.case import Level
from tvm_harness.core.device import LOCAL
from tvm_harness.core.record import Record
from tvm_harness.core.result import Failure
from tvm_harness.matrix.levels import turned_off, without
from tvm_harness.matrix.target_syntax import parse_target
from tvm_harness.steps.failures import Stop
from tvm_harness.steps.prepare import trace_graph
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import Variation, vary
from tvm_harness.suites.shapes import check_import
from tvm_harness.wire.backends import CPU, OWN_PASSES
from tvm_harness.wire.build_options import OptionFault
from tvm_harness.wire.build_spec import SCHEDULING
from tvm_harness.workers.threads import in_batches

FaultKind = Literal["pass", "importer", "lowering", "export", "load", OptionFault]
_MAX_LEFT_OUT = 3


class Blame(Record, frozen=True):
    fault: FaultKind
    reason: str
    guilty_pass: str | None = None
    # A pipeline with which the whole model passed.
    workaround: Level | None = None


def find_blame(
    session: Session, failing: Variation, passing: Variation | None, say: Callable[[str], None]
) -> Blame:
    # Check these first, because leaving out a pass changes the kernels and can hide them too.
    if blame := _blame_on_an_option(session, failing, say):
        return blame
    guilty, workaround = _leave_out(session, failing, passing, say, _MAX_LEFT_OUT)
    if guilty is None:
        return _blame_without_a_pass(session, failing, passing)
    alone = workaround is not None and workaround.without[-1] == guilty
    reason = (
        "the model passes without it" if alone else "without it, the model fails in another way"
    )
    if guilty in OWN_PASSES:
        reason += ". The pass is the harness's own, so the fault may be in it or in TVM's lowering"
    return Blame("pass", reason, guilty, workaround)


def _blame_on_an_option(
    session: Session, failing: Variation, say: Callable[[str], None]
) -> Blame | None:
    case, failure = failing.case, failing.seen.failure
    if failure is None or failure.stage in ("import", "passes"):
        return None
    for option in session.options_of(case):
        if failure.is_in_build and not option.can_fail_a_build:
            continue
        variation = vary(session, replace(case, level=turned_off(case.level, option.name)))
        say(f"without {option.name}: {variation.seen.outcome}")
        if variation.passed:
            reason = f"the model passes {option.without_it}"
            return Blame(option.fault, reason, workaround=variation.case.level)
    if failure.pass_name == SCHEDULING:
        return Blame("schedule", "DLight raises while it schedules a kernel")
    return None


def _leave_out(
    session: Session,
    failing: Variation,
    passing: Variation | None,
    say: Callable[[str], None],
    depth: int,
) -> tuple[str | None, Level | None]:
    def without_it(name: str) -> Variation:
        return vary(session, replace(failing.case, level=without(failing.case.level, name)))

    changed: list[tuple[str, Variation]] = []
    for name, variation in in_batches(
        without_it, suspected_passes(failing, passing), session.config.at_once
    ):
        say(f"without {name}: {variation.seen.outcome}")
        if variation.passed:
            return name, variation.case.level
        if variation.seen.outcome.is_defect and not variation.fails_like(failing):
            changed.append((name, variation))
    # Two defects can hide each other. A pass is blamed for that only if some pipeline works.
    if not changed or passing is None:
        return None, None
    name, variation = changed[0]
    if depth == 1:
        return name, None
    _, workaround = _leave_out(session, variation, passing, say, depth - 1)
    return name, workaround


def suspected_passes(failing: Variation, passing: Variation | None) -> list[str]:
    """The pass that raised, then the passes that the working level lacks, in reverse order."""
    failure = failing.seen.failure
    raised = [failure.pass_name] if failure and failure.stage == "passes" else []
    shared = [(step.name, step.args) for step in passing.case.level.passes] if passing else []
    # The same pass with other arguments has not been shown to work.
    differing = {s.name for s in failing.case.level.passes if (s.name, s.args) not in shared}
    cleared = {name for name, _ in shared} - differing
    names = [name for name in dict.fromkeys([*raised, *reversed(failing.seen.changed_by)]) if name]
    # Lowering legalises whatever is left, so leaving out LegalizeOps only moves its work.
    names = [name for name in names if name != "LegalizeOps" or passing is not None]
    return sorted(names, key=lambda name: name in cleared)


def _blame_without_a_pass(session: Session, failing: Variation, passing: Variation | None) -> Blame:
    stage = failing.seen.failure.stage if failing.seen.failure else ""
    if stage == "import":
        return Blame("importer", "it fails before any pass runs")
    if stage == "export":
        return Blame("export", "the model compiles, and fails only when its library is written")
    if stage == "load":
        return Blame("load", "the model compiles and is exported, but its library cannot be loaded")
    inferred = _wrongly_inferred(session, failing)
    if inferred is not None and inferred.outcome.is_wrong_answer and passing is None:
        return Blame("importer", inferred.first_line)
    if not failing.seen.outcome.is_wrong_answer or passing is not None:
        return Blame(
            "lowering", "the model imports with the right types, and no pass is needed to fail"
        )
    unoptimised = _with_llvm_unoptimised(session, failing)
    if unoptimised.passed:
        return Blame(
            "lowering",
            "the same Relax module is right on this machine's CPU with LLVM's optimiser off",
        )
    return Blame(
        "importer",
        "the values are wrong with no optional pass, also on llvm with LLVM's optimiser off; "
        "that leaves the operator's converter, or the definition of the Relax operator it picks",
    )


def _wrongly_inferred(session: Session, failing: Variation) -> Failure | None:
    with session.log_for(failing.case) as log:
        inputs = failing.seen.failing_set or failing.model.input_sets[0]
        graph = trace_graph(session, failing.model, inputs, log)
        if isinstance(graph, Stop):
            return None
        return check_import(session, failing.case, failing.model, [(inputs, graph)], log).failure


def _with_llvm_unoptimised(session: Session, failing: Variation) -> Variation:
    plain = parse_target({"kind": CPU.kind, "opt-level": 0})
    return vary(session, replace(failing.case, target=plain, device=LOCAL))
