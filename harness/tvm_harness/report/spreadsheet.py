"""Renders a run as CSV, a row for each case, and for each layer that `bench` timed."""

import csv
import io
from collections.abc import Iterator
from operator import attrgetter

from tvm_harness.core.benchmark import TimedBuild
from tvm_harness.core.run import Run
from tvm_harness.failures.gate_status import gate_status_of
from tvm_harness.report.change_summary import BROKE, FIXED, STILL, ChangeSummary
from tvm_harness.report.grouping import in_order
from tvm_harness.report.verdict import Gate, decide

_COLUMNS = {
    **{
        name: name
        for name in ("id", "suite", "model", "device", "target", "opt_level", "outcome", "status")
    },
    **{name: f"failure.{name}" for name in ("stage", "pass_name", "signature", "message")},
    "error": "error",
    **{
        name: f"build.{name}"
        for name in ("kernels", "library_bytes", "compile_seconds", "peak_memory", "cached")
    },
    "latency_seconds": "measurement.seconds",
    **{
        name: f"measurement.{name}"
        for name in ("verdict", "baseline_seconds", "onnxruntime_seconds")
    },
    "ratio": "measurement.ratio.value",
    "ratio_low": "measurement.ratio.low",
    "ratio_high": "measurement.ratio.high",
    "emulated": "emulated",
    "news": "news",
}
# Only a run of `bench` has these.
_BUILD_COLUMNS = (
    *("threads", "runs", "median_interval", "p90_seconds", "p99_seconds", "runs_per_second"),
    *("load_seconds", "first_run_seconds", "run_memory", "conclusion"),
)
_LAYER_COLUMNS = (
    *("kind", "nodes", "operators", "shapes"),
    *("seconds", "onnxruntime_seconds", "operations", "bytes"),
)


def render(run: Run, summary: ChangeSummary | None = None, gate: Gate | None = None) -> str:
    coverage = (gate or decide(run)).coverage
    changes = dict[int, str]()
    for title in (BROKE, STILL, FIXED):
        changes |= {id(case): title.lower() for case in summary.cases_in(title)} if summary else {}
    text = io.StringIO()
    writer = csv.writer(text)
    more = [*_BUILD_COLUMNS, *(f"layer_{name}" for name in _LAYER_COLUMNS)] if run.benchmark else []
    writer.writerow(
        [*_COLUMNS, "standing", "fails_gate", "unchecked", *more, "change", "coverage", "peers"]
    )
    builds = {build.id: build for build in run.benchmark.builds} if run.benchmark else {}
    for case in in_order(run.cases):
        row = [
            *(_cell(case, path) for path in _COLUMNS.values()),
            gate_status_of(case),
            gate_status_of(case).is_bad,
            "; ".join(each.reason for each in case.unchecked),
        ]
        rows = _with_times(row, builds.get(case.id)) if run.benchmark else iter([row])
        timed = builds.get(case.id) or case.measurement
        peers = "; ".join(f"{n}: {s}" for n, s in timed.peer_columns.items()) if timed else ""
        writer.writerows([*each, changes.get(id(case), ""), coverage, peers] for each in rows)
    return text.getvalue()


def _with_times(row: list[object], build: TimedBuild | None) -> Iterator[list[object]]:
    """The row of the whole build, and then one for each of its layers."""
    row[list(_COLUMNS).index("onnxruntime_seconds")] = _cell(build, "onnxruntime_seconds")
    row[list(_COLUMNS).index("latency_seconds")] = _cell(build, "median_seconds")
    for layer in (None, *(build.layers if build else ())):
        cells = (_cell(layer, name) for name in _LAYER_COLUMNS)
        yield [*row, *(_cell(build, name) for name in _BUILD_COLUMNS), *cells]


def _cell(record: object, path: str) -> object:
    try:
        value = attrgetter(path)(record)
    except AttributeError:
        return ""
    value = " ".join(map(str, value)) if isinstance(value, tuple) else value
    # A spreadsheet would run such text as a formula.
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value
