"""Takes a model that is slower at one level than at another through every step of triage."""

import math
import time
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.core.case import Case
from tvm_harness.core.errors import InfrastructureError, UsageError
from tvm_harness.core.measurement import Measurement, Ratio, Verdict
from tvm_harness.core.result import Outcome
from tvm_harness.steps.failures import Stop, step
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import Variation, raise_unless_judged, vary
from tvm_harness.store.output_folders import OutputFolder
from tvm_harness.timing.comparison import BuildComparison, Confirmation
from tvm_harness.timing.conditions import machine_for_timing
from tvm_harness.timing.pairs import BuildPair, OldBuild
from tvm_harness.timing.ratios import interval_of
from tvm_harness.triage.bug_report import triage_folder, write_slowdown_report
from tvm_harness.triage.findings import Findings
from tvm_harness.triage.reduction import Reducer
from tvm_harness.triage.slow_findings import SLOWER, UNDECIDED, Slowdown
from tvm_harness.triage.slow_passes import (
    MOST,
    SlowPass,
    explained_share,
    find_slow_pass,
    time_briefly,
)
from tvm_harness.triage.subgraphs import subgraphs_of

Say = Callable[[str], None]
# A subgraph must keep this share of the growth of the layer that grew most.
_KEPT_GROWTH = 0.5


def investigate_slowdown(
    session: Session, slow_case: Case, fast_case: Case, budget: float, out: Path | None, say: Say
) -> Slowdown:
    slow, fast = (_correct(session, case, say) for case in (slow_case, fast_case))
    findings = Findings(
        model=slow_case.model.name,
        outcome=Outcome.PASS,
        levels={case.level.name: Outcome.PASS for case in (slow_case, fast_case)},
        target=slow_case.target.text,
        sizes=slow.model.sizes.label,
        prepare=slow_case.prepare,
        failing_level=slow_case.level.name,
        passing_level=fast_case.level.name,
        versions=session.versions,
    )
    found = _compared(session, slow, fast, findings)
    if isinstance(found, Stop):
        raise InfrastructureError(f"{slow_case.id} cannot be timed: {found.failure.message}")
    if found.outcome != SLOWER:
        return found
    say(f"it is slower: {found.measurement.ratio}")
    guilty = find_slow_pass(session, slow, fast, say)
    found = replace(found, findings=_with_blame(findings, guilty, fast))
    return _reduced(session, slow, fast, guilty, found, time.monotonic() + budget, out, say)


def _correct(session: Session, case: Case, say: Say) -> Variation:
    variation = vary(session, case)
    say(f"{case.id}: {variation.seen.outcome}")
    raise_unless_judged(failure := variation.seen.failure)
    if failure is not None:
        advice = f"triage level {case.level.name} without --slower-than first"
        raise UsageError(f"{case.id} cannot be timed: {failure.outcome}; {advice}")
    return variation


@step
def _compared(session: Session, slow: Variation, fast: Variation, findings: Findings) -> Slowdown:
    assert slow.seen.build is not None
    assert fast.seen.build is not None
    with machine_for_timing(session, slow.case), session.log_for(slow.case) as log:
        library = slow.seen.build.library
        old = OldBuild(fast.seen.build.library)
        comparison = BuildComparison(BuildPair(session, slow.case, slow.model, library, old, log))
        measured, _ = comparison.measure(Confirmation.TWICE)
    outcomes = {Verdict.REGRESSED: SLOWER, Verdict.INCONCLUSIVE: UNDECIDED}
    warnings = (*slow.seen.warnings, *fast.seen.warnings, *comparison.warnings)
    remarks = tuple(dict.fromkeys((*comparison.notes, *warnings)))
    return Slowdown(outcomes.get(measured.verdict, Outcome.PASS), findings, measured, remarks)


def _with_blame(findings: Findings, guilty: SlowPass | None, fast: Variation) -> Findings:
    if guilty is None:
        reason = "no single pass explains half of the extra time"
        return replace(findings, fault="pipeline", reason=reason)
    share = f"{guilty.share:.0%} of the extra time"
    if guilty.is_missing:
        reason = f"level {findings.failing_level} lacks it, and {fast.case.level.name} without it"
        return replace(
            findings,
            fault="missing-pass",
            guilty_pass=guilty.name,
            reason=f"{reason} takes {share}",
        )
    reason = f"leaving it out removes {share}"
    return replace(
        findings, fault="pass", guilty_pass=guilty.name, reason=reason, workaround=guilty.level
    )


def _reduced(
    session: Session,
    slow: Variation,
    fast: Variation,
    guilty: SlowPass | None,
    found: Slowdown,
    deadline: float,
    out: Path | None,
    say: Say,
) -> Slowdown:
    measured = found.measurement
    with subgraphs_of(session, slow) as subgraphs:
        inner = subgraphs.session
        ratios = dict[Path, Ratio]()

        def confirms(part: Variation) -> bool:
            if ratio := _slowdown_of(inner, part, fast, guilty, measured):
                ratios[part.case.model.path] = ratio
            return ratio is not None

        names = [node.name for node in subgraphs.graph.nodes]
        layer = next((each for each in measured.layers if each.nodes), None)
        suspects = [layer.nodes[layer.main], *layer.nodes] if layer else []
        reduction = Reducer(subgraphs, slow, confirms, deadline, say)
        was_interrupted = False
        try:
            reduction.run([names.index(name) for name in dict.fromkeys(suspects)])
        except KeyboardInterrupt:
            say("interrupted; writing the smallest model so far")
            was_interrupted = True
        if (reduced := reduction.best) is None or not reduced.passed:
            raise UsageError(f"{slow.case.id} passes, but not when it is run again in a copy")
        subgraphs.open(reduced)
        findings = replace(
            found.findings,
            nodes=len(names),
            reduced_nodes=tuple(node.label for node in subgraphs.graph.nodes),
            ran_out_of_time=reduction.ran_out_of_time,
            not_reduced=subgraphs.why_not_reducible,
            was_interrupted=was_interrupted,
        )
        ratio = ratios.get(reduced.case.model.path, measured.ratio)
        assert ratio is not None
        found = replace(found, findings=findings, reduced_ratio=ratio)
        folder = OutputFolder(out) if out else triage_folder(session, slow.case.id)
        # Halfway between no change and this slowdown, so that noise is least likely to cross it.
        limit = round(math.sqrt(ratio.value), 3)
        text = subgraphs.text_of(reduced.case)
        return write_slowdown_report(inner, reduced, fast.case.level, text, found, limit, folder)


def _slowdown_of(
    session: Session, part: Variation, fast: Variation, guilty: SlowPass | None, whole: Measurement
) -> Ratio | None:
    """A subgraph counts if it keeps much of the extra time, and for the same reason."""
    faster = vary(session, replace(part.case, level=fast.case.level))
    if not faster.passed or whole.ratio is None:
        return None
    slow_samples, fast_samples = time_briefly(session, [part, faster])
    ratio = interval_of(slow_samples, fast_samples)
    extra = interval_of(slow_samples).value * (1 - 1 / ratio.value)
    growths = (layer.after - layer.before for layer in whole.layers)
    needed = _KEPT_GROWTH * next(growths, whole.seconds * (1 - 1 / whole.ratio.value))
    if ratio.difference(whole.threshold) != "slower" or extra < needed:
        return None
    if guilty is None:
        return ratio
    trial = vary(session, replace(part.case, level=guilty.level))
    is_alike = (
        trial.passed and explained_share(session, part, faster, trial, guilty.is_missing) >= MOST
    )
    return ratio if is_alike else None
