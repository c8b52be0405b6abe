"""Summarises a large run in which nothing failed, on one screen."""

from collections import defaultdict
from collections.abc import Sequence

from tvm_harness.core.result import CaseResult
from tvm_harness.core.run import Run
from tvm_harness.report.change_summary import ChangeSummary
from tvm_harness.report.evidence import NOT_CHECKED, describe_unchecked, unchecked_in
from tvm_harness.report.grouping import in_order, tally
from tvm_harness.report.hunt import describe_hunts
from tvm_harness.report.terminal import closing_lines, printable, remarks_in
from tvm_harness.wire.words import plural, shortened

_MAX_LISTED, _MAX_WIDTH = 2, 120


def render_briefly(run: Run, summary: ChangeSummary, command: str) -> str:
    """`command` prints the whole summary."""
    suites = defaultdict[str, list[CaseResult]](list)
    for case in in_order(run.cases):
        suites[case.suite].append(case)
    width = max(map(len, suites), default=0)
    lines = [f"{suite:{width}}  {tally(cases)}" for suite, cases in suites.items()]
    lines += [each.headline for each in describe_hunts(run.hunts)]
    lines += _first_of("Warnings", remarks_in(run.cases, "warnings", run.warnings))
    lines += _first_of(NOT_CHECKED, describe_unchecked(unchecked_in(run.cases)))
    if summary.before:
        counts = [
            f"{section.title}: {plural(len(summary.cases_in(section.title)), 'case')}"
            for section in summary.sections
        ]
        lines.append(f"What changed {summary.compared_with}: {'; '.join(summary.differences)}")
        lines.append(f"  {'; '.join(counts) or summary.all_clear}")
    lines = [shortened(line, _MAX_WIDTH) for line in lines]
    lines += [f"For the tables and all the details, run: {command}", closing_lines(run, summary)]
    return printable("\n".join(lines))


def _first_of(title: str, lines: Sequence[str]) -> list[str]:
    more = " (the first few)" if len(lines) > _MAX_LISTED else ""
    listed = [f"  {line}" for line in lines[:_MAX_LISTED]]
    return [f"{title}{more}", *listed] if lines else []
