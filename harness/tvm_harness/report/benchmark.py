"""The tables and sentences of `bench`, for all report formats."""

from collections.abc import Sequence

from tabulate import tabulate

from tvm_harness.core.benchmark import Benchmark, OperatorTime, TimedBuild
from tvm_harness.core.layers import Layer
from tvm_harness.core.record import Record
from tvm_harness.core.units import format_bytes, format_ratio, format_seconds, format_share
from tvm_harness.wire.jobs import Peaks
from tvm_harness.wire.words import plural, shortened

_MAX_LAYERS, _MAX_OPERATORS, _MAX_LABEL_LENGTH = 10, 6, 56
# An operator with this share of the time is listed even if it has no gap.
_LARGE_SHARE = 0.1
_ABSENT, _GIGA = "-", 1e9


class Table(Record, frozen=True):
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __str__(self) -> str:
        return tabulate(self.rows, self.columns, disable_numparse=True)


def headline_of(found: Benchmark) -> str:
    text = f"{plural(len(found.builds), 'build')} timed"
    return f"{text}, and {len(found.not_timed)} not" if found.not_timed else text


def describe_benchmark(found: Benchmark) -> str:
    """It ends with the conclusions."""
    parts = [headline_of(found)]
    if found.builds:
        parts += [str(latency_table(found.builds)), str(cost_table(found.builds))]
    for build in found.builds:
        if build.layers:
            parts.append(f"{build.id}\n{describe_layers(build)}")
            parts += [str(layer_table(build, _MAX_LAYERS)), str(operator_table(build))]
    parts += ["\n  ".join([title, *lines]) for title, lines in remarks(found).items()]
    parts.append("\n".join(f"{b.id}: {b.conclusion}" for b in found.builds if b.conclusion))
    return "\n\n".join(filter(None, parts))


def remarks(found: Benchmark) -> dict[str, Sequence[str]]:
    lacking = list(found.not_measured)
    if any(None in (build.median_interval, build.p99_seconds) for build in found.builds):
        lacking.append(f"the figures shown as {_ABSENT} need more runs; raise --budget")
    sections: dict[str, Sequence[str]] = {
        "Not timed": [f"{case}: {why}" for case, why in found.not_timed.items()],
        "Not measured": lacking,
        "Warnings": found.warnings,
    }
    return {title: lines for title, lines in sections.items() if lines}


def latency_table(builds: Sequence[TimedBuild]) -> Table:
    is_compared = any(build.ratio_to_fastest for build in builds)
    columns = ["build", "on", "median", "95% interval", "p90", "p99", "runs", "runs/s"]
    rows = [
        [
            build.id,
            build.processors,
            format_seconds(build.median_seconds),
            " to ".join(map(format_seconds, build.median_interval or ())) or _ABSENT,
            _time(build.p90_seconds),
            _time(build.p99_seconds),
            str(build.runs),
            _number(build.runs_per_second),
            _against_onnxruntime(build),
            _against_the_fastest(build) if is_compared else "",
        ]
        for build in builds
    ]
    return _without_empty_columns([*columns, "onnxruntime", "against the fastest"], rows)


def cost_table(builds: Sequence[TimedBuild]) -> Table:
    rows = [
        [
            build.id,
            format_seconds(build.load_seconds),
            format_seconds(build.first_run_seconds),
            "" if build.run_memory is None else format_bytes(build.run_memory),
            format_seconds(build.compile_seconds),
            format_bytes(build.library_bytes),
        ]
        for build in builds
    ]
    columns = ["build", "load", "first run", "memory while running", "compile", "library"]
    return _without_empty_columns(columns, rows)


def describe_layers(build: TimedBuild) -> str:
    text = (
        f"Its layers add up to {build.layer_seconds / build.median_seconds:.0%} of the median, "
        f"and {build.assigned_share:.1%} of their time is in ONNX nodes."
    )
    if (peaks := build.peaks) is None:
        return text
    rates = f"{_number(peaks.operations / _GIGA)} GFLOP/s and {_number(peaks.bytes / _GIGA)} GB/s"
    return f"{text} The peaks on {build.processors} are {rates}."


def layer_table(build: TimedBuild, most: int | None = None) -> Table:
    """Rows without a node are always shown, and hidden layers are summed, so the rows add up."""
    hidden = [layer for layer in build.layers[most:] if layer.nodes] if most else []
    shown = [layer for layer in build.layers if layer not in hidden]
    rows = [
        [
            shortened(layer.label, _MAX_LABEL_LENGTH) if most else layer.label,
            layer.shapes,
            *_times(build, [layer]),
            rate_of(layer, build.peaks),
        ]
        for layer in shown
    ]
    if hidden:
        rows.append([plural(len(hidden), "more layer"), "", *_times(build, hidden), ""])
    columns = ["layer", "shapes", "TVM", "share", "onnxruntime", "gap", "rate, and share of peak"]
    return _without_empty_columns(columns, rows)


def operator_table(build: TimedBuild) -> Table:
    large = _LARGE_SHARE * build.layer_seconds
    hidden = [total for total in build.operators[_MAX_OPERATORS:] if total.seconds < large]
    shown = [total for total in build.operators if total not in hidden]
    groups = {total.operator: [total] for total in shown}
    groups |= {f"{len(hidden)} more": hidden} if hidden else {}
    rows = [
        [name, str(sum(total.layers for total in totals) or ""), *_times(build, totals)]
        for name, totals in groups.items()
    ]
    return _without_empty_columns(
        ["operator", "layers", "TVM", "share", "onnxruntime", "gap"], rows
    )


def rate_of(layer: Layer, peaks: Peaks | None) -> str:
    """Its arithmetic if it multiplies matrices, or else its memory traffic."""
    if not (layer.seconds and layer.bytes):
        return ""
    rate = (layer.operations or layer.bytes) / layer.seconds
    if not layer.operations:
        unit, peak = "GB/s", peaks and peaks.bytes
    elif layer.is_float32:
        unit, peak = "GFLOP/s", peaks and peaks.operations
    else:
        unit, peak = "GOP/s", None
    return f"{_number(rate / _GIGA)} {unit}" + (f", {format_share(rate / peak)}" if peak else "")


def _times(build: TimedBuild, parts: Sequence[Layer | OperatorTime]) -> list[str]:
    ours = sum(part.seconds for part in parts)
    cells = [_time(ours, "0"), f"{ours / build.layer_seconds:.1%}"]
    if parts[0].onnxruntime_seconds is None:
        return [*cells, "", ""]
    gap = sum(part.gap for part in parts)
    theirs = sum(part.onnxruntime_seconds or 0 for part in parts)
    sign = "-" if gap < 0 else "+" if gap else ""
    return [*cells, _time(theirs, "0"), sign + _time(abs(gap), "0")]


def _against_onnxruntime(build: TimedBuild) -> str:
    if (ratio := build.ratio_to_onnxruntime) is None:
        return ""
    return f"{_time(build.onnxruntime_seconds)}, {format_ratio(ratio.value)}"


def _against_the_fastest(build: TimedBuild) -> str:
    ratio = build.ratio_to_fastest
    if ratio is None:
        return build.standing
    return f"{build.standing}, {format_ratio(ratio.value) if ratio.low > 2 else ratio}"


def _without_empty_columns(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    kept = [place for place in range(len(columns)) if any(row[place] for row in rows)]
    return Table([columns[n] for n in kept], [[row[n] for n in kept] for row in rows])


def _time(seconds: float | None, otherwise: str = _ABSENT) -> str:
    return format_seconds(seconds) if seconds else otherwise


def _number(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:,.0f}"
