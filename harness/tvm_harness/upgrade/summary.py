"""Chooses the cases of an upgrade, and summarises their results."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from tvm_harness.core.evidence import Evidence, Part, Unchecked, interruption
from tvm_harness.core.result import Outcome, Status
from tvm_harness.core.upgrade import Difference, Upgrade
from tvm_harness.matrix.matrix import Matrix
from tvm_harness.report.evidence import unchecked_in
from tvm_harness.runner.planning import PlannedCase
from tvm_harness.steps.session import Session
from tvm_harness.suites.conformance import CONFORMANCE
from tvm_harness.suites.shapes import SHAPES
from tvm_harness.suites.table import ACCURACY, SUITES, output_suite
from tvm_harness.upgrade.comparison import Compared
from tvm_harness.upgrade.diagnosis import traced


def cases_of_upgrade(session: Session) -> list[PlannedCase]:
    """Compare outputs where the project checks a model's outputs, and shapes elsewhere."""
    matrix = Matrix(session.config, SUITES)
    cases = ACCURACY.cases(session, matrix)
    cases += CONFORMANCE.cases(session, matrix) if session.config.options.model else []
    judged = {case.model.key for case in cases}
    shaped = [case for case in SHAPES.cases(session, matrix) if case.model.key not in judged]
    return [
        *(PlannedCase(output_suite(case), case, wants_hint=False) for case in cases),
        *(PlannedCase(SHAPES, case, needs_device=False) for case in shaped),
    ]


def sum_up(old: Session, new: Session, done: Sequence[Compared], is_complete: bool) -> Upgrade:
    lists = defaultdict[str, tuple[Difference, ...]](tuple)
    for each in done:
        for kind, difference in each.differences:
            lists[kind] += (difference,)
    fixed = {(each.suite, each.id) for each in lists["fixed"]}
    results = [each.result for each in done if (each.result.suite, each.result.id) not in fixed]
    evidence = _evidence(old, new, done, is_complete)
    has_findings = lists["broke"] or lists["slower"] or lists["costlier"]
    return replace(
        Upgrade(
            verdict="unsafe" if has_findings else "unverified" if evidence.missing else "safe",
            before=old.versions,
            after=new.versions,
            unchecked=evidence.unchecked,
        ),
        **lists,
        pass_under_both=sum(result.outcome is Outcome.PASS for result in results),
        fail_under_both=sum(result.status is Status.KNOWN for result in results),
    )


def _evidence(old: Session, new: Session, done: Sequence[Compared], is_complete: bool) -> Evidence:
    results = [each.result for each in done]
    passing = [result for result in results if result.outcome is Outcome.PASS]
    evidence = Evidence(len(passing), (*_same_tvm(old, new), *unchecked_in(passing)))
    for each in done:
        for kind, difference in each.differences:
            if kind == "not_compared":
                why, is_needed = f"not compared: {difference.cause}", each.result.status.fails
                skipped = Unchecked(Part.CASE, each.result.title, why, is_needed, each.result.title)
                evidence = evidence.with_unchecked([skipped])
    if not is_complete:
        return evidence.with_unchecked([interruption()])
    advice = "`tvm-harness assess` looks for a way to build a model"
    return evidence.needing_a_pass(f"no case passes under the new TVM; {advice}")


def _same_tvm(old: Session, new: Session) -> list[Unchecked]:
    """Comparing a TVM with itself proves nothing, unless that is plainly what was asked for."""
    was, now = old.tvm.installation, new.tvm.installation
    if (was.location, was.code) != (now.location, now.code):
        is_same_commit = new.tvm.checkout and old.tvm.name == new.tvm.name
        why = f"both sides are checkouts of the same source, TVM {new.tvm.name}"
        return [Unchecked(Part.RUN, "the run", why)] if is_same_commit else []
    is_installed = new.tvm.is_installed
    is_meant = is_installed and (was.python == now.python or was.versions != now.versions)
    why = f"both sides load the same TVM, from {now.location}"
    if not is_installed and os.environ.get("PYTHONPATH"):
        why += "; PYTHONPATH applies to both, so unset it and give the checkout as --to"
    return [Unchecked(Part.RUN, "the run", why, is_needed=not is_meant)]


def with_traces(
    old: Session,
    new: Session,
    upgrade: Upgrade,
    done: Sequence[Compared],
    budget: float,
    say: Callable[[str], None],
) -> Upgrade:
    firsts: dict[str, Difference] = {}
    for each in done:
        for kind, broke in each.differences:
            if kind == "broke" and broke.cause not in firsts:
                say(f"reducing {broke.id}")
                firsts[broke.cause] = traced(old, new, each.planned.case, broke, budget, say)

    def with_trace(own: Difference) -> Difference:
        case = {
            name: getattr(own, name) for name in ("id", "suite", "model", "opt_level", "message")
        }
        return replace(firsts[own.cause], before=own.before, **case)

    return replace(upgrade, broke=tuple(map(with_trace, upgrade.broke)))
