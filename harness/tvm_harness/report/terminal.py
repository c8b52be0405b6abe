"""Renders a run for the terminal."""

from collections import defaultdict
from collections.abc import Sequence

from tabulate import tabulate

from tvm_harness.core.result import CaseResult, Outcome, Status
from tvm_harness.core.run import Run
from tvm_harness.core.versions import main_versions
from tvm_harness.failures.gate_status import GateStatus, gate_status_of
from tvm_harness.report import latency, operators
from tvm_harness.report.banner import Banner, banner_of
from tvm_harness.report.change_summary import OF_THE_RUN, ChangeSummary
from tvm_harness.report.conclusions import conclusions
from tvm_harness.report.coverage import what_it_did
from tvm_harness.report.evidence import unchecked_in, unchecked_section
from tvm_harness.report.grouping import (
    FailureGroup,
    Grid,
    Row,
    by_origin,
    cell_words,
    grids,
    in_order,
    same_program,
    tally,
)
from tvm_harness.report.hunt import describe_hunts
from tvm_harness.report.verdict import Gate
from tvm_harness.suites.table import SUITES
from tvm_harness.wire.words import plural, some_of

_MAX_ROWS, _MAX_NAMED, _MAX_KNOWN, _MAX_REMARKS = 45, 8, 40, 20
_LARGE_MODEL = 50
# A model with this many kernels is a whole network, and not a case for one defect.
_NETWORK_KERNELS, _MAX_NETWORKS = 30, 12
_BY_OPERATOR = [name for name, suite in SUITES.items() if suite.is_by_operator]


def render(run: Run, summary: ChangeSummary | None = None, gate: Gate | None = None) -> str:
    """With `gate`, it also gives the verdict and the coverage."""
    quiet = [cause for cause in by_origin(run.cases) if not cause.standing.is_bad]
    parts = [_table(grid) for grid in grids(run.cases) if grid.suite not in _BY_OPERATOR]
    parts.append(_rows(operators.COLUMNS, operators.rows(run.cases), "operator"))
    moved = [
        pair for pair in latency.timed(run.cases) if pair[1].ratio or len(run.cases) <= _MAX_REMARKS
    ]
    parts.append(_rows(*latency.table(moved), "case"))
    parts += [
        _coverage(run.cases),
        _titled("Notes", remarks_in(run.cases, "notes")),
        describe_warnings(run.cases, run.warnings),
        unchecked_section(unchecked_in(run.cases)) if run.is_of_the_suites else "",
        _titled("Retries", remarks_in(run.cases, "retries")),
        _brief("Skipped", [cause for cause in quiet if cause.first.status is Status.SKIPPED]),
        _brief("Known failures", [cause for cause in quiet if cause.first.status is Status.KNOWN]),
        *describe_failures(run),
        _changes(summary) if summary and summary.before else "",
        *map(str, conclusions(run)),
        *map(str, describe_hunts(run.hunts)),
        _verdict(banner_of(run, gate, summary)) if gate and summary else "",
        closing_lines(run, None if gate else summary),
    ]
    return printable("\n\n".join(part for part in parts if part))


def describe_failures(run: Run) -> list[str]:
    """Each cause that fails the run, in full."""
    return [_in_full(cause) for cause in by_origin(run.cases) if cause.standing.is_bad]


def describe_warnings(results: Sequence[CaseResult], general: Sequence[str]) -> str:
    """Every command shows its warnings through this."""
    return _titled("Warnings", remarks_in(results, "warnings", general))


def describe_limits(run: Run) -> list[str]:
    """The warnings and what was not checked, for a command that has a report of its own."""
    parts = (describe_warnings(run.cases, run.warnings), unchecked_section(unchecked_in(run.cases)))
    return [part for part in parts if part]


def printable(text: str) -> str:
    """Escape control characters. Names come from model files, and must not control the terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in text)


def cell_text(result: CaseResult | None, row: Sequence[CaseResult | None]) -> str:
    if result is None:
        return ""
    what, mark = cell_words(result)
    is_bad = gate_status_of(result).is_bad
    if what == result.outcome:
        # Upper case marks a new failure.
        text = (what.upper() if is_bad else what) + (
            f" ({mark})" if mark not in ("", "new") else ""
        )
    else:
        text = f"{what} {mark.upper() if is_bad else mark}".strip()
    twin = same_program(result, row)
    return f"{text} ={twin}" if twin else text


def _table(grid: Grid) -> str:
    rows = grid.rows
    footer = []
    if len(rows) > _MAX_ROWS:
        rows = _most_telling(rows)
        footer.append(
            f"and {plural(len(grid.rows) - len(rows), 'more model')} without a new result"
        )
    body = [[name, *(cell_text(result, row) for result in row)] for name, row in rows.items()]
    if any(same_program(result, row) for row in rows.values() for result in row if result):
        footer.append("=LEVEL: compiled to the same program as that level")
    table = tabulate(body, [grid.suite, *grid.columns], disable_numparse=bool(body))
    return "\n".join([table, *footer])


def _most_telling(rows: dict[str, Row]) -> dict[str, Row]:
    """The largest networks that pass at every level, and then the rows that are not all passes."""
    networks = [name for name, row in rows.items() if _kernels_if_passed(row) >= _NETWORK_KERNELS]
    networks.sort(key=lambda name: -_kernels_if_passed(rows[name]))
    others = _with_a_status_from(rows, GateStatus.ACCEPTED)
    if len(others) > _MAX_ROWS:
        others = _with_a_status_from(rows, GateStatus.UNSETTLED)
    return {name: rows[name] for name in (*sorted(networks[:_MAX_NETWORKS]), *others)}


def _kernels_if_passed(row: Row) -> int:
    results = [result for result in row if result]
    if any(gate_status_of(result) is not GateStatus.PASSED for result in results):
        return 0
    return max((result.build.kernels for result in results if result.build), default=0)


def _with_a_status_from(rows: dict[str, Row], least: GateStatus) -> list[str]:
    """The names of the rows with a result that is at least this urgent."""
    return [
        name
        for name, row in rows.items()
        if any(result and gate_status_of(result).urgency <= least.urgency for result in row)
    ]


def _rows(columns: Sequence[str], rows: Sequence[Sequence[object]], noun: str) -> str:
    more = (
        f"\nand {plural(len(rows) - _MAX_REMARKS, f'more {noun}')}"
        if len(rows) > _MAX_REMARKS
        else ""
    )
    return tabulate(rows[:_MAX_REMARKS], columns, disable_numparse=True) + more if rows else ""


def _coverage(results: Sequence[CaseResult]) -> str:
    counts = {r.model: (r.tensors_matched or 0, r.tensors) for r in results if r.tensors}
    if not counts:
        return ""
    matched, total = map(sum, zip(*counts.values(), strict=True))
    large = [
        f"{m} {a} of {b}" for m, (a, b) in sorted(counts.items()) if a < b or b >= _LARGE_MODEL
    ]
    detail = f" ({_some(large)})" if large and len(counts) > 1 else ""
    return f"Inferred types were checked for {matched} of {total} tensors{detail}."


def remarks_in(results: Sequence[CaseResult], field: str, general: Sequence[str] = ()) -> list[str]:
    """One line for each text in this field of the results, with the models that have it."""
    models = defaultdict[str, dict[str, None]](dict)
    for result in in_order(results):
        listed_elsewhere = {each.reason for each in unchecked_in([result])}
        for text in getattr(result, field):
            if text not in listed_elsewhere:
                models[text][result.model] = None
    lines = [*general, *(f"{_some(list(names))}: {text}" for text, names in models.items())]
    if len(lines) > _MAX_REMARKS:
        lines[_MAX_REMARKS:] = [f"and {len(lines) - _MAX_REMARKS} more in the stored run"]
    return lines


def _titled(title: str, lines: Sequence[str]) -> str:
    return "\n  ".join([title, *lines]) if lines else ""


def _brief(title: str, found: Sequence[FailureGroup]) -> str:
    lines = []
    shown = [cause for cause in found if cause.first.outcome is not Outcome.COMPILED]
    for cause in shown[:_MAX_KNOWN]:
        models = _some(list(dict.fromkeys(result.model for result in cause.results)))
        failure = cause.first.failure
        lines.append(f"{models}: {cause.first.headline}{cause.remark}")
        lines.append(f"  {failure.message.splitlines()[0][:160]}" if failure else "")
    if len(shown) > _MAX_KNOWN:
        lines.append(f"and {plural(len(shown) - _MAX_KNOWN, 'more cause')} in the stored run")
    return _titled(title, lines)


def _in_full(cause: FailureGroup) -> str:
    text = cause.first.describe(cause.remark)
    others = [
        r.id if r.suite == cause.first.suite else f"{r.id} ({r.suite})" for r in cause.results
    ]
    return f"{text}\n  also    {_some(others[1:])}" if others[1:] else text


def _changes(summary: ChangeSummary) -> str:
    lines = [
        f"What changed {summary.compared_with}",
        *(f"  {text}" for text in summary.differences),
    ]
    if summary.troubles:
        lines.append(f"  {OF_THE_RUN}")
    lines += [f"    {reason.id}: {reason.text}" for reason in summary.troubles[:_MAX_NAMED]]
    if len(summary.troubles) > _MAX_NAMED:
        lines.append(f"    and {len(summary.troubles) - _MAX_NAMED} more")
    for section in summary.sections:
        lines.append(f"  {section.title}")
        for entry in section.entries[:_MAX_REMARKS]:
            lines += [f"    {entry.text}", f"      {_some([case.title for case in entry.cases])}"]
            if entry.since:
                lines.append(f"      {entry.since}")
        more = len(section.entries) - _MAX_REMARKS
        if more > 0:
            lines.append(f"    and {plural(more, 'more cause')}")
    if not summary.sections and not summary.troubles:
        lines.append(f"  {summary.all_clear}")
    return "\n".join(lines)


def _some(names: Sequence[str]) -> str:
    return some_of(names, _MAX_NAMED)


def _verdict(banner: Banner) -> str:
    return "\n".join([f"{banner.title.upper()}: {banner.headline}", *banner.evidence])


def closing_lines(run: Run, summary: ChangeSummary | None) -> str:
    versions = [f"{name} {text}" for name, text in main_versions(run.versions).items()]
    counted = "A hunt" if run.hunts and not run.cases else tally(run.cases)
    counted = run.conclusion.title if run.conclusion else counted
    lines = (
        [summary.not_run_again_words]
        if summary and summary.before and summary.not_run_again_words
        else []
    )
    lines.append(f"{counted} ({', '.join([*versions, f'seed {run.seed}'])})")
    lines += [f"This run {did}." for did in [what_it_did(run)] if did]
    news = {Status.NEW, Status.DIFFERENT, Status.UNEXPECTED_PASS} & {c.status for c in run.cases}
    if news and not conclusions(run):
        lines.append("To accept these outcomes as known, run again with --update-expectations.")
    if any(case.measurement and case.measurement.verdict == "no-baseline" for case in run.cases):
        lines.append("To record the missing baselines, run again with --update-baseline.")
    if not run.complete:
        lines.append("The run stopped before its end.")
    elif run.not_run:
        lines.append(f"{plural(len(run.not_run), 'case')} did not run.")
    if run.complete and run.tested_nothing:
        lines.append("Nothing was tested, so the run fails.")
    return "\n".join(lines)
