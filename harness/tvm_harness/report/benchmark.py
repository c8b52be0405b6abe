"""The tables and sentences of `bench`, for all report formats."""

from collections.abc import Sequence

from tvm_harness.core.benchmark import Benchmark, OperatorTime, TimedBuild
from tvm_harness.core.layers import Layer
from tvm_harness.core.units import format_bytes, format_number, format_seconds, format_share
from tvm_harness.report import latency_tables
from tvm_harness.report.documents import Document, Table
from tvm_harness.wire.jobs import Peaks
from tvm_harness.wire.words import plural, shortened

_MAX_LAYERS, _MAX_OPERATORS, _MAX_LABEL_LENGTH = 10, 6, 56
# An operator with this share of the time is listed even if it has no gap.
_LARGE_SHARE = 0.1
_MAX_CONCLUSIONS = 2
_GIGA = 1e9


def headline_of(found: Benchmark) -> str:
    text = f"{plural(len(found.builds), 'build')} timed"
    return f"{text}, and {len(found.not_timed)} not" if found.not_timed else text


def verdict_of(found: Benchmark) -> str:
    """The headline, with the conclusion about the fastest build of each of the first few models."""
    fastest = dict[str, TimedBuild]()
    for build in sorted(found.builds, key=lambda build: build.median_seconds):
        fastest.setdefault(build.model, build)
    sentences = [
        f"{build.id}: {format_seconds(build.median_seconds)}. {build.conclusion or ''}".strip()
        for build in list(fastest.values())[:_MAX_CONCLUSIONS]
    ]
    return " ".join([f"{headline_of(found)}.", *sentences])


def describe_benchmark(found: Benchmark) -> Document:
    """It ends with the conclusions."""
    parts: list[str | Table] = []
    if found.builds:
        parts += [latency_table(found.builds), cost_table(found.builds)]
    for build in found.builds:
        if build.layers:
            parts.append(f"{build.id}\n{describe_layers(build)}")
            parts += [layer_table(build, _MAX_LAYERS), operator_table(build)]
    parts += ["\n  ".join([title, *lines]) for title, lines in remarks(found).items()]
    parts.append("\n".join(f"{b.id}: {b.conclusion}" for b in found.builds if b.conclusion))
    return Document(headline_of(found), parts=parts)


def remarks(found: Benchmark) -> dict[str, Sequence[str]]:
    lacking = list(found.not_measured)
    if any(None in (build.median_interval, build.p99_seconds) for build in found.builds):
        lacking.append(
            f"the figures shown as {latency_tables.ABSENT} need more runs; raise --budget"
        )
    sections: dict[str, Sequence[str]] = {
        "Not timed": [f"{case}: {why}" for case, why in found.not_timed.items()],
        "Not measured": lacking,
        "Warnings": found.warnings,
    }
    return {title: lines for title, lines in sections.items() if lines}


def latency_table(builds: Sequence[TimedBuild]) -> Table:
    columns = ["on", "median", "95% interval", "p90", "p99", "runs", "runs/s", latency_tables.PEERS]
    if any(build.ratio_to_fastest for build in builds):
        columns.append("against the fastest")
    labels = Table(["build"], [[build.id] for build in builds])
    return latency_tables.latency_table(labels, builds, columns)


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
    return Table(columns, rows).without_empty_columns()


def describe_layers(build: TimedBuild) -> str:
    text = (
        f"Its layers add up to {build.layer_seconds / build.median_seconds:.0%} of the median, "
        f"and {build.assigned_share:.1%} of their time is in ONNX nodes."
    )
    if (peaks := build.peaks) is None:
        return text
    arithmetic = f"{format_number(peaks.operations / _GIGA)} GFLOP/s"
    memory = f"{format_number(peaks.bytes / _GIGA)} GB/s"
    return f"{text} The peaks on {build.processors} are {arithmetic} and {memory}."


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
    return Table(columns, rows).without_empty_columns()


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
    columns = ["operator", "layers", "TVM", "share", "onnxruntime", "gap"]
    return Table(columns, rows).without_empty_columns()


def rate_of(layer: Layer, peaks: Peaks | None) -> str:
    """Its arithmetic if it multiplies matrices, or else its memory traffic."""
    if not (layer.seconds and layer.bytes):
        return ""
    rate = (layer.operations or layer.bytes) / layer.seconds
    if not layer.operations:
        unit = "GB/s"
        peak = peaks and peaks.bytes
    elif layer.is_float32:
        unit = "GFLOP/s"
        peak = peaks and peaks.operations
    else:
        unit, peak = "GOP/s", None
    return f"{format_number(rate / _GIGA)} {unit}" + (
        f", {format_share(rate / peak)}" if peak else ""
    )


def _times(build: TimedBuild, parts: Sequence[Layer | OperatorTime]) -> list[str]:
    ours = sum(part.seconds for part in parts)
    cells = [_time(ours), f"{ours / build.layer_seconds:.1%}"]
    if parts[0].onnxruntime_seconds is None:
        return [*cells, "", ""]
    gap = sum(part.gap for part in parts)
    theirs = sum(part.onnxruntime_seconds or 0 for part in parts)
    sign = "-" if gap < 0 else "+" if gap else ""
    return [*cells, _time(theirs), sign + _time(abs(gap))]


def _time(seconds: float) -> str:
    return format_seconds(seconds) if seconds else "0"
