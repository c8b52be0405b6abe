"""Collects the evidence of a run, and describes what was not checked."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from tvm_harness.core.evidence import Evidence, Part, Unchecked, interruption
from tvm_harness.core.result import CaseResult, Outcome, Status
from tvm_harness.core.run import Run
from tvm_harness.wire.words import some_of

NOT_CHECKED = "Not checked"
_MAX_NAMED, _MAX_REASONS = 4, 12


def evidence_of(run: Run) -> Evidence:
    """The most informative entries come first, because a long list is truncated."""
    passed = sum(case.outcome is Outcome.PASS for case in run.cases)
    return Evidence(passed, (*_of_the_run(run), *_of_conclusions(run)))


def unchecked_in(cases: Iterable[CaseResult]) -> Iterator[Unchecked]:
    """What the passing cases skipped. A failure is a finding whatever else was skipped."""
    for case in cases:
        if case.outcome is Outcome.PASS or case.status is Status.KNOWN:
            yield from (replace(each, case=case.title) for each in case.unchecked)


def describe_unchecked(unchecked: Iterable[Unchecked]) -> list[str]:
    """One line for each reason, with the cases that it applies to."""
    cases = defaultdict[str, dict[str, None]](dict)
    for each in sorted(unchecked, key=lambda each: not each.is_needed):
        cases[each.reason] |= {each.case: None} if each.case else {}
    lines = [
        f"{some_of(list(names), _MAX_NAMED)}: {reason}" if names else reason
        for reason, names in cases.items()
    ]
    if len(lines) > _MAX_REASONS:
        lines[_MAX_REASONS:] = [f"and {len(lines) - _MAX_REASONS} more in the stored run"]
    return lines


def unchecked_section(unchecked: Iterable[Unchecked]) -> str:
    lines = describe_unchecked(unchecked)
    return "\n  ".join([NOT_CHECKED, *lines]) if lines else ""


def _of_the_run(run: Run) -> Iterator[Unchecked]:
    if not run.complete:
        yield interruption(f"stopped before its end{f': {run.error}' if run.error else ''}")
    elif run.tested_nothing:
        yield Unchecked(Part.RUN, "the run", "tested nothing", is_needed=True)
    offloaded = [case.build.offloaded for case in run.cases if case.build]
    # A shard may have only models without a convolution or a product.
    if () in offloaded and not any(offloaded) and run.shard is None:
        why = "offloaded no layer to the libraries that its target names"
        yield Unchecked(Part.RUN, "the run", why, is_needed=True)
    for name in run.missing_shards:
        yield Unchecked(Part.RUN, f"shard {name}", "is missing", is_needed=True)
    for test in run.not_run:
        yield Unchecked(Part.CASE, test, "has no result", is_needed=True)


def _of_conclusions(run: Run) -> Iterator[Unchecked]:
    for assessment in run.assessments:
        yield from assessment.unchecked
    yield from run.upgrade.unchecked if run.upgrade else ()
    for hunt in run.hunts:
        counts = hunt.is_gated or hunt.was_named
        yield from (replace(each, is_needed=each.is_needed and counts) for each in hunt.unchecked)
    if run.is_of_the_suites:
        # The project's settings allow a suite to skip these, so they are only listed.
        yield from (replace(each, is_needed=False) for each in unchecked_in(run.cases))
