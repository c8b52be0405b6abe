"""Renders a run as one self-contained HTML file."""

import base64
import gzip
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import jinja2

from tvm_harness.core.benchmark import TimedBuild
from tvm_harness.core.measurement import ON_ANOTHER_DEVICE
from tvm_harness.core.record import to_json
from tvm_harness.core.result import Outcome
from tvm_harness.core.versions import tvm_name
from tvm_harness.failures.gate_status import GateStatus
from tvm_harness.report import benchmark, html_history, latency, operators
from tvm_harness.report.banner import banner_of
from tvm_harness.report.change_summary import OF_THE_RUN, STILL, ChangeSummary
from tvm_harness.report.conclusions import conclusions
from tvm_harness.report.dates import time_of
from tvm_harness.report.evidence import NOT_CHECKED, describe_unchecked
from tvm_harness.report.grouping import by_origin, grids, same_program, tally
from tvm_harness.report.html_cases import SIGNS, address_of, beside, describe_case, logs_of, tone_of
from tvm_harness.report.hunt import describe_hunts
from tvm_harness.report.library_levels import UNTIED
from tvm_harness.report.timeline import Timeline
from tvm_harness.report.verdict import Gate
from tvm_harness.wire.error_map import WITHIN
from tvm_harness.wire.words import plural

_CHARTED_LAYERS = 15


def render(timeline: Timeline, summary: ChangeSummary, gate: Gate, folders: Sequence[Path]) -> str:
    """`folders` hold the run's logs."""
    run, cases = timeline.run, timeline.cases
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
    data = {
        "cases": list(map(describe_case, cases)),
        "tables": tables,
        "tones": {gate_status: tone_of(gate_status) for gate_status in GateStatus},
        "signs": SIGNS,
        "constants": {"WITHIN": WITHIN, "UNTIED": UNTIED, "PART": html_history.CASES_IN_A_PART},
    }
    timed = latency.timed(cases)
    columns, rows = latency.table(timed)
    # All but the first are unpacked only when a cell or a chart is opened.
    parts = {"data": data, "logs": logs_of(cases, folders), "runs": html_history.runs_of(timeline)}
    builds = run.benchmark.builds if run.benchmark else ()
    parts |= {"builds": list(map(_for_charts, builds))} if builds else {}
    packed = {name: _packed(to_json(part)) for name, part in parts.items()}
    for number, part in enumerate(html_history.parts_of(timeline)):
        packed[f"part-{number}"] = _packed(to_json(part))
    loader = jinja2.PackageLoader("tvm_harness.report", "templates")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {
        "tone": tone_of,
        "address": address_of,
        "beside": beside,
    }
    return environment.get_template("report.html.jinja").render(
        run=run,
        started=time_of(run.started),
        gate=gate,
        banner=banner_of(run, gate, summary),
        unchecked=(NOT_CHECKED, describe_unchecked(gate.unchecked)),
        story=summary,
        of_the_run=OF_THE_RUN,
        signs=SIGNS,
        conclusions=conclusions(run),
        bench=benchmark,
        charted_layers=_CHARTED_LAYERS,
        hunts=describe_hunts(run.hunts),
        tally=tally(cases),
        emulated=sum(case.is_of_emulated_gpu for case in cases) if not run.compile_only else 0,
        tvm=tvm_name(run.versions),
        upgrades=latency.upgrades(run),
        causes=[
            c
            for c in by_origin(cases)
            if c.first.failure and c.first.outcome is not Outcome.COMPILED
        ],
        latency_columns=columns,
        latency_rows=[(case, row) for (case, _), row in zip(timed, rows, strict=True)],
        grown=[
            (case, each.layers or each.kernels)
            for case, each in timed
            if each.layers or each.kernels
        ],
        still=STILL,
        operator_columns=operators.COLUMNS,
        operator_rows=operators.rows(cases),
        unreadable=timeline.history.unreadable,
        packed=packed
        | ({"plotly": _packed(_plotly())} if timed or builds or timeline.timings else {}),
    )


def _for_charts(build: TimedBuild) -> dict[str, object]:
    layers = build.layers[:_CHARTED_LAYERS]
    return {
        "id": build.id,
        # Builds with the same value here are compared in one chart.
        "group": [build.model, build.device, build.sizes],
        "peer_processors": _processors_of_the_peer(build),
        "quantiles": build.quantiles,
        "onnxruntime": build.onnxruntime_quantiles,
        "layers": [[layer.label, layer.seconds, layer.onnxruntime_seconds] for layer in layers],
    }


def _processors_of_the_peer(build: TimedBuild) -> str:
    threads = plural(build.threads, "thread")
    if ON_ANOTHER_DEVICE in build.peer_columns:
        return f"the CPU, with {threads}"
    return build.processors or threads


def _packed(content: bytes) -> str:
    return base64.b64encode(gzip.compress(content, 5, mtime=0)).decode()


def _plotly() -> bytes:
    spec = find_spec("plotly")
    assert spec is not None
    return (Path(str(spec.origin)).parent / "package_data" / "plotly.min.js").read_bytes()
