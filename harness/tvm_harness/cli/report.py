"""Render a stored run for the terminal, or as Markdown, JSON, CSV or one HTML file."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import msgspec

from tvm_harness.cli.context import config_of, say
from tvm_harness.cli.project_cases import default_cases
from tvm_harness.cli.result import CommandResult
from tvm_harness.core.record import to_json
from tvm_harness.core.run import Run
from tvm_harness.matrix.config import Config
from tvm_harness.matrix.options import add_options
from tvm_harness.report import markdown, spreadsheet, terminal
from tvm_harness.report.banner import banner_of
from tvm_harness.report.change_summary import summarise_changes
from tvm_harness.report.coverage import had_every_case
from tvm_harness.report.timeline import Timeline
from tvm_harness.report.verdict import GateRequirements, decide
from tvm_harness.store.history import history_before
from tvm_harness.store.merging import gather, merge
from tvm_harness.store.output_folders import OutputFolder
from tvm_harness.store.project import loads_plugin
from tvm_harness.store.runs import read_run, run_folders, suite_runs

_SUFFIXES = {".txt": "terminal", ".md": "markdown", ".json": "json", ".csv": "csv", ".html": "html"}


def configure(parser: argparse.ArgumentParser) -> None:
    add_runs(parser)
    add_forms(parser)


def add_forms(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--format", choices=list(_SUFFIXES.values()), help="default: by --out, or terminal"
    )
    parser.add_argument("--out", "-o", type=Path, metavar="FILE", help="default: print it")


def add_runs(parser: argparse.ArgumentParser) -> None:
    forms = (
        "a run's id, its folder or file, or a results folder (default: the latest, with its shards)"
    )
    parser.add_argument("runs", nargs="*", metavar="RUN", help=forms)
    add_options(parser.add_argument, ["results"])


def run(arguments: argparse.Namespace) -> CommandResult:
    config = config_of(arguments)
    results = config.results
    names = arguments.runs or _newest_if_not_latest(results)
    check_report_file(arguments.out)
    return rendered(arguments, config, gather(results, names))


def _newest_if_not_latest(results: Path) -> list[str]:
    """A hunt that came after the latest run, or else any command's run if there is no other."""
    latest = next(suite_runs(results), None)
    newer = [folder for folder in run_folders(results) if latest is None or folder > latest]
    if not newer:
        return []
    if latest is None or read_run(newer[-1]).command_name == "hunt":
        return [str(newer[-1])]
    say(f"This is the latest run of the suites. For the command after it, name {newer[-1].name}")
    return []


def is_report_file(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() in _SUFFIXES and not path.is_dir()


def check_report_file(out: Path | None) -> None:
    """Refuse before the work starts, if the report would replace a file of the user's."""
    if out is not None and not _is_empty_file(out):
        OutputFolder(out.parent).check([out.name])


def _is_empty_file(path: Path) -> bool:
    """Such as the one that `mktemp` makes. Replacing it loses nothing."""
    return path.is_file() and path.stat().st_size == 0


def rendered(
    arguments: argparse.Namespace, config: Config, parts: Sequence[tuple[Path, Run]]
) -> CommandResult:
    out = arguments.out
    whole = merge([part for _, part in parts])
    folders = [folder for folder, _ in parts]
    own = folders[0].parent.parent if folders[0].parent.name == "runs" else config.results
    form = getattr(arguments, "format", None) or _SUFFIXES.get(
        out.suffix.lower() if out else "", "terminal"
    )
    timeline = Timeline(whole, history_before(own, whole))
    summary = summarise_changes(timeline)
    root = config.project.root
    needs_listing = whole.is_of_the_suites and not had_every_case(whole) and loads_plugin(root)
    cases = default_cases(root) if needs_listing else ()
    gate = decide(whole, GateRequirements(cases))
    banner = banner_of(whole, gate, summary)
    data = {
        "gate": gate,
        "banner": banner,
        "story": summary.as_data(),
        **msgspec.structs.asdict(whole),
    }
    if form == "html":
        from tvm_harness.report import html

        text = html.render(timeline, summary, gate, folders)
    elif form == "json":
        text = to_json(data).decode()
    elif form == "csv":
        text = spreadsheet.render(whole, summary, gate)
    else:
        text = {"terminal": terminal, "markdown": markdown}[form].render(whole, summary, gate)
    if out is None:
        return CommandResult(text.rstrip("\r\n"), data)
    folder = OutputFolder(out.parent, subject="report")
    folder.write(out.name, text)
    if _is_empty_file(out):
        out.unlink()
    folder.commit()
    return CommandResult(f"Wrote {out}", {"report": out})
