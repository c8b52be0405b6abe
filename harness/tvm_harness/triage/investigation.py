"""Takes a failing model through every step of triage."""

import itertools
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.core.case import Case, Level
from tvm_harness.core.errors import UsageError
from tvm_harness.core.result import Outcome
from tvm_harness.matrix.level_search import at_level, find_boundary
from tvm_harness.matrix.levels import levels_below, without
from tvm_harness.report.culprits import culprit_of
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import Variation, vary
from tvm_harness.store.output_folders import OutputFolder
from tvm_harness.triage.blame import Blame, find_blame
from tvm_harness.triage.bug_report import triage_folder, write_bug_report
from tvm_harness.triage.findings import Findings
from tvm_harness.triage.first_wrong import first_wrong, first_wrong_in
from tvm_harness.triage.lost_shapes import lost_shape_in
from tvm_harness.triage.reduction import Reducer
from tvm_harness.triage.subgraphs import subgraphs_of
from tvm_harness.wire.runs import PATIENT_REPEATS
from tvm_harness.workers.threads import in_batches


def investigate(
    session: Session,
    cases: Sequence[Case],
    budget: float,
    out: Path | None,
    say: Callable[[str], None],
) -> Findings:
    """`cases` are the requested levels and sizes of one model and target."""
    session = replace(session, repeats=PATIENT_REPEATS)
    warnings = dict[str, None]()
    for _, sized in itertools.groupby(cases, lambda case: case.sizes):
        variations = _inside_functions(session, run_levels(session, list(sized), say), say)
        warnings |= {text: None for each in variations for text in each.seen.warnings}
        if not all(variation.passed for variation in variations):
            found = trace_failure(session, variations, budget, out, say)
            return replace(found, warnings=tuple(warnings))
    outcomes = {variation.case.level.name: variation.seen.outcome for variation in variations}
    found = Findings(model=cases[0].model.name, outcome=variations[0].seen.outcome, levels=outcomes)
    return replace(found, warnings=tuple(warnings))


def trace_failure(
    session: Session,
    variations: Sequence[Variation],
    budget: float,
    out: Path | None,
    say: Callable[[str], None],
    also: Callable[[Session, Case], bool] = lambda *_: True,
) -> Findings:
    """Triage the first level that fails. `also` is an extra condition that a subgraph must meet."""
    failing = next(variation for variation in variations if not variation.passed)
    assert failing.seen.failure is not None
    if not failing.seen.outcome.is_defect:
        raise UsageError(failing.seen.failure.message)
    passing = next(reversed(variations[: variations.index(failing)]), None)
    blame = find_blame(session, failing, passing, say)
    say(f"at fault: {culprit_of(blame.guilty_pass, blame.fault)}")
    with subgraphs_of(session, failing) as subgraphs:
        labels = [node.label for node in subgraphs.graph.nodes]
        is_whole = subgraphs.why_not_reducible is not None
        first = None if is_whole else first_wrong(subgraphs, failing, range(len(labels)))

        def confirms(part: Variation) -> bool:
            is_alike = _has_same_workaround(subgraphs.session, part, passing, blame)
            return is_alike and also(subgraphs.session, part.case)

        reduction = Reducer(subgraphs, failing, confirms, time.monotonic() + budget, say)
        was_interrupted = False
        try:
            reduction.run([labels.index(first.node)] if first else [])
        except KeyboardInterrupt:
            say("interrupted; writing the smallest model so far")
            was_interrupted = True
        if (reduced := reduction.best) is None or not reduced.fails_like(failing):
            raise UsageError(f"{failing.case.id} fails, but not when it is run again in a copy")
        subgraphs.open(reduced)
        nodes, is_only_built = subgraphs.graph.nodes, session.config.options.compile_only
        if not is_whole and (first is None or first.node not in (node.label for node in nodes)):
            first = first_wrong_in(reduced, nodes, first is not None)
        findings = Findings(
            model=failing.case.model.name,
            outcome=failing.seen.outcome,
            levels={each.case.level.name: each.seen.outcome for each in variations},
            target=failing.case.target.text,
            sizes=failing.model.sizes.label,
            prepare=failing.case.prepare,
            failing_level=failing.case.level.name,
            passing_level=passing.case.level.name if passing else None,
            failure=failing.seen.failure,
            fault=blame.fault,
            reason=blame.reason,
            guilty_pass=blame.guilty_pass,
            workaround=blame.workaround,
            first_wrong=first,
            lost_shape=None
            if is_whole
            else lost_shape_in(subgraphs.session, reduced, subgraphs.graph),
            nodes=len(labels),
            reduced_nodes=tuple(node.label for node in nodes),
            ran_out_of_time=reduction.ran_out_of_time,
            not_reduced=subgraphs.why_not_reducible,
            was_interrupted=was_interrupted,
            versions=session.versions,
            compile_only=is_only_built,
            emulated=failing.case.device.is_emulated_gpu and not is_only_built,
        )
        folder = OutputFolder(out) if out else triage_folder(session, failing.case.id)
        text = subgraphs.text_of(reduced.case)
        return write_bug_report(subgraphs.session, reduced, text, nodes, findings, folder)


def _inside_functions(
    session: Session, variations: list[Variation], say: Callable[[str], None]
) -> list[Variation]:
    """TVM cannot import local functions. If the model also fails with them inlined, triage that."""
    case, seen = variations[0].case, variations[0].seen
    model = seen.model
    has_functions = model and model.original.info.functions and not model.bound.has_function
    if seen.outcome is not Outcome.IMPORT_ERROR or not has_functions or case.prepare:
        return variations
    say("TVM imports no local function, so they are inlined")
    inlined = run_levels(
        session, [replace(each.case, prepare="inline") for each in variations], say
    )
    return inlined if any(each.seen.outcome.is_defect for each in inlined) else variations


def run_levels(
    session: Session, cases: Sequence[Case], say: Callable[[str], None]
) -> list[Variation]:
    """Run the requested levels, and those below a failing one. Return them lowest first."""

    def run(levels: list[Level]) -> dict[str, Variation]:
        done = {}
        for level, variation in in_batches(
            lambda lv: vary(session, replace(cases[0], level=lv)), levels, session.config.at_once
        ):
            say(f"{variation.case.id}: {variation.seen.outcome}")
            done[level.name] = variation
        return done

    asked = sorted((case.level for case in cases), key=lambda lv: (not lv.name.isdigit(), lv.name))
    variations = run(asked)
    failing = next(
        (variation for variation in variations.values() if variation.seen.outcome.is_defect), None
    )
    below = levels_below(failing.case.level) if failing else []
    variations |= run([level for level in below if level.name not in variations])
    if failing is not None:
        results = {
            name: at_level(each.passed, each.fails_like(failing))
            for name, each in variations.items()
        }
        ignored = find_boundary(failing.case.level, lambda level: results[level.name]).ignored
        below = [level for level in below if level not in ignored]
    return [variations[name] for name in dict.fromkeys(level.name for level in (*below, *asked))]


def _has_same_workaround(
    session: Session, part: Variation, passing: Variation | None, blame: Blame
) -> bool:
    """Whether a subgraph has the same guilty pass and the same passing level as the whole model."""
    must_pass = [passing.case.level] if passing else []
    must_differ = list[Level]()
    if blame.guilty_pass is not None:
        without_pass = without(part.case.level, blame.guilty_pass)
        (must_pass if without_pass == blame.workaround else must_differ).append(without_pass)
    elif blame.workaround is not None:
        must_pass.append(blame.workaround)

    def holds(level: Level) -> bool:
        variation = vary(session, replace(part.case, level=level))
        return variation.passed if level in must_pass else not variation.fails_like(part)

    levels = must_pass + must_differ
    return all(held for _, held in in_batches(holds, levels, session.config.at_once))
