"""The table of builds that were timed side by side, for `bench` and `assess`."""

from collections.abc import Callable, Sequence
from functools import partial

from tvm_harness.core.benchmark import BuildTimes
from tvm_harness.core.units import format_bytes, format_number, format_ratio, format_seconds
from tvm_harness.report.documents import Table

ABSENT = "-"
# It stands for one column for each peer.
PEERS = "peers"


def latency_table(labels: Table, builds: Sequence[BuildTimes], columns: Sequence[str]) -> Table:
    """`labels` has the first cells of each build's row. A column with no figure is left out."""
    cells: dict[str, Callable[[BuildTimes], str]] = {}
    for name in columns:
        if name == PEERS:
            peers = (peer for build in builds for peer in build.peer_columns)
            cells |= {peer: partial(_against_a_peer, peer) for peer in peers}
        else:
            cells[name] = _CELLS[name]
    rows = []
    for label, build in zip(labels.rows, builds, strict=True):
        is_timed = build.median_seconds is not None
        rows.append([*label, *(cell(build) if is_timed else "" for cell in cells.values())])
    return Table([*labels.columns, *cells], rows).without_empty_columns()


def _time(seconds: float | None) -> str:
    return format_seconds(seconds) if seconds else ABSENT


def _median(build: BuildTimes) -> str:
    return f"about {_time(build.median_seconds)}" if build.is_rough else _time(build.median_seconds)


def _interval(build: BuildTimes) -> str:
    if build.is_rough:
        return "not timed"
    return " to ".join(map(format_seconds, build.median_interval or ())) or ABSENT


def _against_a_peer(name: str, build: BuildTimes) -> str:
    if not (build.median_seconds and (seconds := build.peer_columns.get(name))):
        return ""
    ratio = build.ratio_to_onnxruntime if seconds == build.onnxruntime_seconds else None
    factor = format_ratio(ratio.value if ratio else build.median_seconds / seconds)
    if build.is_rough:
        factor = f"about {factor}"
    return f"{_time(seconds)}, {factor}"


def _against_the_fastest(build: BuildTimes) -> str:
    if build.is_rough:
        return "far behind"
    ratio = build.ratio_to_fastest
    if ratio is None:
        return build.standing or ""
    return f"{build.standing}, {format_ratio(ratio.value) if ratio.low > 2 else ratio}"


def _memory(build: BuildTimes) -> str:
    size = build.peak_memory if build.run_memory is None else build.run_memory
    return "" if size is None else format_bytes(max(size, 0))


_CELLS: dict[str, Callable[[BuildTimes], str]] = {
    "on": lambda build: build.processors,
    "median": _median,
    "95% interval": _interval,
    "p90": lambda build: _time(build.p90_seconds),
    "p99": lambda build: _time(build.p99_seconds),
    "runs": lambda build: str(build.runs),
    "runs/s": lambda build: format_number(build.runs_per_second or 0),
    "against the fastest": _against_the_fastest,
    "memory": _memory,
}
