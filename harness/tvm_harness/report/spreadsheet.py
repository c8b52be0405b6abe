"""Renders a run as CSV, a row for each case."""

import csv
import io
from operator import attrgetter

from tvm_harness.core.result import CaseResult
from tvm_harness.core.run import Run
from tvm_harness.failures.gate_status import gate_status_of
from tvm_harness.report.grouping import in_order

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


def render(run: Run) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*_COLUMNS, "standing", "fails_gate", "unchecked"])
    writer.writerows(
        [
            *(_cell(case, path) for path in _COLUMNS.values()),
            gate_status_of(case),
            gate_status_of(case).is_bad,
            "; ".join(each.reason for each in case.unchecked),
        ]
        for case in in_order(run.cases)
    )
    return text.getvalue()


def _cell(case: CaseResult, path: str) -> object:
    try:
        value = attrgetter(path)(case)
    except AttributeError:
        return ""
    # A spreadsheet would run such text as a formula.
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value
