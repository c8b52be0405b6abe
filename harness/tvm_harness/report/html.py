"""Renders a run as one HTML file that needs nothing else."""

import base64
import gzip
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jinja2

from tvm_harness.core.case import place_of
from tvm_harness.core.record import to_json
from tvm_harness.core.result import CaseResult, Outcome
from tvm_harness.core.run import Run
from tvm_harness.core.units import format_bytes, format_seconds
from tvm_harness.report import latency, operators
from tvm_harness.report.conclusions import conclusions
from tvm_harness.report.grouping import by_origin, grids, in_order, same_program, tally
from tvm_harness.report.verdict import TITLES, decide
from tvm_harness.store.history import Digest, key_of_result

_LOG_CHARACTERS, _ALL_LOGS_CHARACTERS = 8000, 8_000_000
_OUTCOMES = list(Outcome)


def render(run: Run, folders: Sequence[Path], history: Iterable[Digest | str]) -> str:
    """`folders` hold the run's logs."""
    cases = in_order(run.cases)
    index = {id(case): number for number, case in enumerate(cases)}
    tables = [
        {
            "suite": grid.suite,
            "columns": grid.columns,
            "rows": [
                [name, [case and [index[id(case)], same_program(case, row)] for case in row]]
                for name, row in grid.rows.items()
            ],
        }
        for grid in grids(cases)
    ]
    past, unreadable = _history(cases, history)
    loader = jinja2.PackageLoader("tvm_harness.report", "templates")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    timed = latency.timed(cases)
    return environment.get_template("report.html.jinja").render(
        run=run,
        gate=decide(run),
        titles=TITLES,
        conclusions=conclusions(run),
        tally=tally(cases),
        upgrades=latency.upgrades(cases, run.versions),
        improved=[(case, m) for case, m in timed if m.verdict == "improved"],
        drifted=[(case, m.drift_warning) for case, m in timed if m.drift_warning],
        causes=[
            (cause, index[id(cause.first)]) for cause in by_origin(cases) if cause.first.failure
        ],
        latency_columns=latency.COLUMNS,
        latency_rows=[(index[id(case)], latency.row(case, m)) for case, m in timed],
        operator_columns=operators.COLUMNS,
        operator_rows=operators.rows(cases),
        unreadable=unreadable,
        data=_packed(to_json({"cases": [_describe(case) for case in cases], "tables": tables})),
        # These are unpacked only when a cell or a chart is opened.
        logs=_packed(to_json(_logs(cases, folders))),
        history=_packed(to_json(past)),
        plotly=_packed(_plotly()) if timed else "",
    )


def _describe(case: CaseResult) -> dict[str, Any]:
    facts, measured, build = {}, case.measurement, case.build
    if build is not None:
        first = ", when first built" * build.cached
        facts["Build"] = (
            f"{build.kernels} kernels, {format_bytes(build.library_bytes)}; compiled in "
            f"{format_seconds(build.compile_seconds)} and {format_bytes(build.peak_memory)}{first}"
        )
    if changed := case.changed_by or (build.changed_by if build else ()):
        facts["Changed by"] = ", ".join(changed)
    if case.error is not None:
        facts["Error"] = f"{case.error:.1e} of the output's scale"
    if measured is not None:
        facts["Latency"] = ", ".join(part for part in latency.row(case, measured)[1:4] if part)
        facts["Device"] = str(measured.fingerprint)
    remarks = [*case.warnings, *case.notes, *case.retries]
    return {
        "id": case.id,
        "model": case.model,
        "level": case.level_label,
        "place": " ".join(place_of(case.device, case.target)),
        "outcome": case.outcome,
        "status": case.status,
        "headline": case.headline,
        "text": "\n".join([*case.explanation, *remarks]),
        "facts": facts,
        "commands": [command for command in (case.repeat, case.shrink) if command],
        "timing": measured
        and {
            "seconds": measured.seconds,
            "ratio": measured.ratio,
            "verdict": measured.verdict,
            "threshold": measured.threshold,
            "onnxruntime": measured.onnxruntime_seconds,
            "emulated": measured.fingerprint.emulated,
        },
    }


def _logs(cases: Sequence[CaseResult], folders: Sequence[Path]) -> dict[int, str]:
    logs, left = {}, _ALL_LOGS_CHARACTERS
    for number, case in sorted(enumerate(cases), key=lambda pair: not pair[1].status.fails):
        paths = (folder / Path(case.log).name for folder in folders) if case.log else ()
        path = next((path for path in paths if path.is_file()), None)
        if path is not None and left > 0:
            text = path.read_text(encoding="utf-8", errors="replace")
            logs[number] = "…" * (len(text) > _LOG_CHARACTERS) + text[-_LOG_CHARACTERS:]
            left -= len(logs[number])
    return logs


def _history(cases: Sequence[CaseResult], history: Iterable[Digest | str]) -> tuple[Any, list[str]]:
    """For each run, a letter for each of today's cases; times and baselines for the timed ones."""
    numbers = {key_of_result(case): number for number, case in enumerate(cases)}
    timed = [key for key, number in numbers.items() if cases[number].measurement]
    runs, unreadable, baselines = [], [], dict[str, str]()
    for digest in history:
        if isinstance(digest, str):
            unreadable.append(digest)
            continue
        letters = bytearray(b" " * (len(cases) + 1))
        for outcome, keys in digest.outcomes.items():
            letter = ord("a") + _OUTCOMES.index(outcome)
            for key in keys:
                letters[numbers.get(key, -1)] = letter
        now = {
            key: name for name, keys in digest.baselines.items() for key in keys if key in numbers
        }
        runs.append(
            {
                "started": digest.started,
                "tvm": digest.tvm,
                "outcomes": letters[:-1].decode(),
                "seconds": [float(f"{digest.seconds.get(key, 0):.3g}") for key in timed],
                "rebased": [
                    numbers[key] for key, name in now.items() if baselines.get(key) != name
                ],
            }
        )
        baselines |= now
    return {
        "outcomes": _OUTCOMES,
        "timed": [numbers[key] for key in timed],
        "runs": runs,
    }, unreadable


def _packed(content: bytes) -> str:
    return base64.b64encode(gzip.compress(content, 5, mtime=0)).decode()


def _plotly() -> bytes:
    spec = find_spec("plotly")
    assert spec is not None
    return (Path(str(spec.origin)).parent / "package_data" / "plotly.min.js").read_bytes()
