"""Renders a run as Markdown, short enough for a pull request or a step summary."""

from collections.abc import Sequence

from tabulate import tabulate

from tvm_harness.core.benchmark import Benchmark
from tvm_harness.core.run import Run
from tvm_harness.core.versions import main_versions
from tvm_harness.report import benchmark, latency, operators
from tvm_harness.report.banner import banner_of
from tvm_harness.report.change_summary import OF_THE_RUN, ChangeSummary, summarise_changes
from tvm_harness.report.conclusions import conclusions
from tvm_harness.report.documents import Document, Table
from tvm_harness.report.evidence import NOT_CHECKED, describe_unchecked
from tvm_harness.report.grouping import by_origin, grids, tally
from tvm_harness.report.hunt import describe_hunts
from tvm_harness.report.markdown_text import block, code
from tvm_harness.report.terminal import cell_text, remarks_in
from tvm_harness.report.timeline import Timeline
from tvm_harness.report.verdict import Gate, decide
from tvm_harness.store.history import History
from tvm_harness.wire.words import shortened, some_of

# GitHub refuses a comment of more than 65,536 characters.
_MAX_CHARACTERS, _MAX_ROWS, _MAX_CAUSES = 60_000, 40, 15
_MAX_LAYERS = 15
_ICONS = {"pass": "✅", "neutral": "⚪", "fail": "❌", "infrastructure": "⚠️"}


def render(run: Run, summary: ChangeSummary | None = None, gate: Gate | None = None) -> str:
    gate = gate or decide(run)
    summary = summary or summarise_changes(Timeline(run, History()))
    banner = banner_of(run, gate, summary)
    versions = ", ".join(
        f"{name} {code(text)}" for name, text in main_versions(run.versions).items()
    )
    # The headline of a command, and the evidence, may contain names from the user.
    headline = banner.headline if banner.evidence else code(banner.headline)
    counted = f"{tally(run.cases)}, from" if run.cases else "From"
    parts = [
        f"## {_ICONS[banner.tone]} tvm-harness: {banner.title}. {headline}",
        f"{counted} {code(run.started)}. {versions}",
        *map(code, banner.evidence),
    ]
    if upgraded := latency.upgrades(run):
        parts.append(f"Since the baseline: {', '.join(map(code, upgraded))}")
    if run.benchmark:
        parts += _benchmark(run.benchmark)
    else:
        parts += [_as_text(each) for each in conclusions(run)]
    if summary.before:
        differences = " ".join(map(code, [summary.compared_with, *summary.differences]))
        parts.append(f"### What changed\n\n{differences}")
    rows = [[code(reason.id), code(reason.text[:200])] for reason in summary.troubles]
    parts += [f"### {OF_THE_RUN}", _table(["what", "trouble"], rows, _MAX_CAUSES)] if rows else []
    for section in summary.sections:
        rows = [
            [
                code(some_of([case.title for case in entry.cases], 4)),
                code(". ".join(filter(None, [entry.text[:200], entry.since]))),
            ]
            for entry in section.entries
        ]
        parts += [f"### {section.title}", _table(["cases", "what"], rows, _MAX_CAUSES)]
    if summary.all_clear and not (summary.sections or summary.troubles):
        parts.append(summary.all_clear)
    if lines := describe_unchecked(gate.unchecked):
        parts += [f"### {NOT_CHECKED}", block("\n".join(lines))]
    if warnings := remarks_in(run.cases, "warnings", run.warnings):
        parts.append(_folded("Warnings", block("\n".join(warnings))))
    for hunt in describe_hunts(run.hunts):
        parts += ["### Hunt", _as_text(hunt)]
    failing = [cause for cause in by_origin(run.cases) if cause.standing.is_bad]
    texts = [cause.first.describe(cause.remark) for cause in failing[:_MAX_CAUSES]]
    parts += [_folded("Failures by cause", block("\n\n".join(texts)))] if texts else []
    columns, rows = latency.table(latency.timed(run.cases))
    rows = [[code(row[0]), *row[1:]] for row in rows]
    parts += [_folded("Latency", _table(columns, rows))] if rows else []
    rows = [[code(row[0]), *map(str, row[1:])] for row in operators.rows(run.cases)]
    parts += [_folded("Operators", _table(operators.COLUMNS, rows))] if rows else []
    for grid in grids(run.cases):
        rows = [
            [code(name), *(code(cell_text(r, row)) if r else "" for r in row)]
            for name, row in grid.rows.items()
        ]
        parts.append(
            _folded(
                f"Matrix: {code(grid.suite)}", _table(["model", *map(code, grid.columns)], rows)
            )
        )
    while sum(map(len, parts)) > _MAX_CHARACTERS:
        parts.pop()
    return "\n\n".join(parts) + "\n"


def _as_text(document: Document) -> str:
    return block(shortened(str(document), _MAX_CHARACTERS // 4))


def _benchmark(found: Benchmark) -> list[str]:
    def table(shown: Table) -> str:
        rows = [[code(row[0]), *row[1:]] for row in shown.rows]
        return _table(shown.columns, rows)

    parts = list[str]()
    if builds := found.builds:
        parts += [table(benchmark.latency_table(builds)), table(benchmark.cost_table(builds))]
        parts.append(block("\n".join(f"{build.id}: {build.conclusion}" for build in builds)))
    for title, lines in benchmark.remarks(found).items():
        parts += [f"### {title}", block("\n".join(lines))]
    for build in builds:
        if build.layers:
            tables = (benchmark.layer_table(build, _MAX_LAYERS), benchmark.operator_table(build))
            content = "\n\n".join([benchmark.describe_layers(build), *map(table, tables)])
            parts.append(_folded(f"Layers of {code(build.id)}", content))
    return parts


def _table(columns: Sequence[str], rows: list[list[str]], most: int = _MAX_ROWS) -> str:
    more = f"\n\nand {len(rows) - most} more" if len(rows) > most else ""
    return (
        tabulate(rows[:most], columns, tablefmt="github", disable_numparse=True, stralign=None)
        + more
    )


def _folded(title: str, content: str) -> str:
    return f"<details><summary>\n\n{title}\n\n</summary>\n\n{content}\n\n</details>"
