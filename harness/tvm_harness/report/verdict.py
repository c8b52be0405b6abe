"""The verdict on a run. It gives the gate, the commands and pytest their exit codes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from enum import IntEnum
from typing import Literal

from tvm_harness.core.evidence import Evidence, Part, Unchecked
from tvm_harness.core.hunt import new_defects
from tvm_harness.core.record import Record
from tvm_harness.core.result import Outcome
from tvm_harness.core.run import ProjectCase, Run
from tvm_harness.core.units import format_duration
from tvm_harness.failures.gate_status import NOT_TVM_FAULTS, GateStatus, gate_status_of
from tvm_harness.report.coverage import (
    cases_of,
    describe_coverage,
    had_every_case,
    not_covered,
    what_it_did,
)
from tvm_harness.report.evidence import evidence_of, unchecked_section
from tvm_harness.report.grouping import in_order
from tvm_harness.report.hunt import headline_of

_MAX_SHOWN = 20
TITLES = {
    "new_failures": "New failures",
    "regressions": "Regressions",
    "stale_expectations": "Stale expectations",
    "infrastructure": "Infrastructure trouble",
    "not_run": "Should have run, and did not",
    "unsettled": "Timings that settle nothing",
}
Consumer = Literal["gate", "command", "diff", "pytest"]


class Exit(IntEnum):
    OK = 0
    FINDINGS = 1
    USAGE = 2
    INFRASTRUCTURE = 3
    # `git bisect run` skips the commit.
    CANNOT_TELL = 125
    INTERRUPTED = 130


class _GateRule(Record, frozen=True):
    # A key of TITLES, then the exit code for each consumer. None defers to the later rules.
    section: str
    gate: Exit
    command: Exit | None
    # `diff` finds what broke by itself, and ignores problems that both runs have.
    diff: Exit | None = None
    # pytest fails each test by its own result, so it needs only the problems that no test shows.
    pytest: Exit | None = None


_FINDINGS, _MACHINE = Exit.FINDINGS, Exit.INFRASTRUCTURE
# The first matching rule decides. So a dead device explains the cases that did not run, but does
# not hide real failures.
_RULES = {
    GateStatus.NEW: _GateRule("new_failures", _FINDINGS, _FINDINGS),
    GateStatus.DIFFERENT: _GateRule("new_failures", _FINDINGS, _FINDINGS),
    GateStatus.REGRESSED: _GateRule("regressions", _FINDINGS, _FINDINGS),
    GateStatus.STALE: _GateRule("stale_expectations", _FINDINGS, _FINDINGS),
    GateStatus.DEVICE_ERROR: _GateRule("infrastructure", _MACHINE, _MACHINE, _MACHINE),
    GateStatus.BAD_INPUT: _GateRule("not_run", _FINDINGS, Exit.USAGE, Exit.USAGE),
    GateStatus.UNAVAILABLE: _GateRule("not_run", _FINDINGS, _MACHINE, _MACHINE),
    GateStatus.UNJUDGED: _GateRule("not_run", _FINDINGS, _FINDINGS, _FINDINGS),
    GateStatus.NOT_RUN: _GateRule("not_run", _FINDINGS, _FINDINGS, _FINDINGS),
    GateStatus.NOTHING_TESTED: _GateRule("not_run", _FINDINGS, _FINDINGS, _FINDINGS, _FINDINGS),
    GateStatus.UNSETTLED: _GateRule("unsettled", _FINDINGS, None),
}


class Reason(Record, frozen=True):
    id: str
    text: str


class GateRequirements(Record, frozen=True):
    """What the gate requires in addition to the run's own results."""

    # The project's default cases, or why they are not known.
    project_cases: Sequence[ProjectCase] | str = ()
    is_complete: bool = False
    most_seconds: float | None = None
    now: datetime | None = None


class Gate(Record, frozen=True):
    verdict: Literal["pass", "fail", "infrastructure"]
    run: str
    started: str
    # Such as "6 of 65 cases, compile-only".
    coverage: str
    # By the keys of TITLES.
    reasons: dict[str, list[Reason]]
    # What it recorded, accepted or only compiled, instead of judging it.
    did: str = ""
    # What was skipped without failing the gate.
    unchecked: tuple[Unchecked, ...] = ()
    # For each suite: how many of the project's cases the run lacks. None if they are not known.
    left_out: dict[str, int] | None = None
    has_project: bool = False
    # The runs of its shards, if it has any.
    parts: tuple[str, ...] = ()

    @property
    def headline(self) -> str:
        counts = [
            f"{TITLES[kind].lower()}: {len(found)}" for kind, found in self.reasons.items() if found
        ]
        return "; ".join([*counts, *filter(None, [self.did])]) or "nothing new"


def exit_code(run: Run, consumer: Consumer, requirements: GateRequirements | None = None) -> Exit:
    found = {trouble for trouble, _ in _troubles(run, requirements or GateRequirements())}
    codes = (getattr(meaning, consumer) for trouble, meaning in _RULES.items() if trouble in found)
    return next((code for code in codes if code is not None), Exit.OK)


def exit_code_of(outcome: Outcome) -> Exit:
    """The exit code of a command that has one outcome and no expectations."""
    if outcome is Outcome.PASS:
        return Exit.OK
    gate_status = (
        GateStatus.NEW
        if outcome.is_defect
        else NOT_TVM_FAULTS.get(outcome, GateStatus.DEVICE_ERROR)
    )
    return _RULES[gate_status].command or Exit.OK


def exit_code_for(evidence: Evidence, has_findings: bool) -> Exit:
    """The exit code of `assess` and `hunt`."""
    return Exit.FINDINGS if has_findings or evidence.missing else Exit.OK


def title_of(gate_status: GateStatus) -> str:
    """The title of the gate's section for a case with this failing status."""
    return TITLES[_RULES[gate_status].section]


def troubles_of_the_run(run: Run) -> list[Reason]:
    """The problems of the run that no case's result shows."""
    return [reason for _, reason in _of_the_run(run, GateRequirements())]


def decide(run: Run, requirements: GateRequirements | None = None) -> Gate:
    requirements = requirements or GateRequirements()
    reasons: dict[str, list[Reason]] = {section: [] for section in TITLES}
    for trouble, reason in _troubles(run, requirements):
        reasons[_RULES[trouble].section].append(reason)
    code = exit_code(run, "gate", requirements)
    known = requirements.project_cases
    if had_every_case(run) and not requirements.is_complete:
        known = cases_of(run)
    cases = () if isinstance(known, str) or not run.is_of_the_suites else known
    left_out = dict(Counter(case.suite for case in not_covered(run, cases)))
    return Gate(
        verdict="pass" if code is Exit.OK else "fail" if code is _FINDINGS else "infrastructure",
        run=run.id,
        started=run.started,
        coverage=describe_coverage(run, cases),
        reasons=reasons,
        did=what_it_did(run),
        unchecked=tuple(each for each in evidence_of(run).unchecked if not each.is_needed),
        left_out=None if isinstance(known, str) else left_out,
        has_project=bool(cases),
        parts=run.merged,
    )


def describe_gate(gate: Gate) -> str:
    lines = [f"{gate.verdict.upper()}: {gate.headline} (run {gate.run})"]
    lines.append(f"It covered {gate.coverage}, and began at {gate.started}.")
    lines += [f"It joins the runs {' '.join(gate.parts)}"] if len(gate.parts) > 1 else []
    for kind, reasons in gate.reasons.items():
        lines += ["", TITLES[kind]] if reasons else []
        lines += [f"  {reason.id}: {reason.text}" for reason in reasons[:_MAX_SHOWN]]
        if len(reasons) > _MAX_SHOWN:
            lines.append(f"  and {len(reasons) - _MAX_SHOWN} more")
    return "\n\n".join(filter(None, ["\n".join(lines), unchecked_section(gate.unchecked)]))


def _troubles(run: Run, requirements: GateRequirements) -> Iterator[tuple[GateStatus, Reason]]:
    yield from _of_the_run(run, requirements)
    for defect in new_defects(hunt for hunt in run.hunts if hunt.is_gated):
        yield GateStatus.NEW, Reason(f"hunt-{defect.name}", headline_of(defect))
    for case in in_order(run.cases):
        if (gate_status := gate_status_of(case)).is_bad:
            yield gate_status, Reason(case.title, case.summary)


def _of_the_run(run: Run, requirements: GateRequirements) -> Iterator[tuple[GateStatus, Reason]]:
    """The most informative problems come first, because a long list is truncated."""
    missing = evidence_of(run).missing
    # pytest knows by itself that a run was cut short, but not that it tested nothing.
    status = (
        GateStatus.NOTHING_TESTED if run.complete and run.tested_nothing else GateStatus.NOT_RUN
    )
    for each in missing:
        if each.kind is not Part.CASE:
            yield status, Reason(each.case or each.name, each.reason)
    for test in run.other_failures:
        yield GateStatus.NEW, Reason(test, "failed in pytest")
    yield from ((GateStatus.NOT_RUN, reason) for reason in _unmet(run, requirements))
    for each in missing:
        if each.kind is Part.CASE:
            yield GateStatus.NOT_RUN, Reason(each.name, each.reason)


def _unmet(run: Run, requirements: GateRequirements) -> Iterator[Reason]:
    if requirements.most_seconds is not None and requirements.now is not None:
        age = (requirements.now - run.start).total_seconds()
        most = format_duration(requirements.most_seconds)
        if age > requirements.most_seconds:
            yield Reason("the run", f"began {format_duration(age)} ago, and --max-age is {most}")
    if not requirements.is_complete:
        return
    if run.compile_only:
        yield Reason("the run", "only compiled its cases")
    if isinstance(requirements.project_cases, str):
        yield Reason("the project's cases", f"cannot be listed: {requirements.project_cases}")
    else:
        missed = not_covered(run, requirements.project_cases)
        yield from (Reason(case.test, "is not in the run") for case in missed)
