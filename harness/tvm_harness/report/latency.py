"""A run's timings as table rows, for all report formats."""

from collections.abc import Iterable, Sequence

from tvm_harness.core.measurement import Measurement, Verdict
from tvm_harness.core.result import CaseResult
from tvm_harness.core.run import Run
from tvm_harness.core.units import format_factor, format_seconds
from tvm_harness.core.versions import COMMIT, commit_in

_FIRST = [Verdict.REGRESSED, Verdict.INCONCLUSIVE, Verdict.IMPROVED]


def timed(results: Iterable[CaseResult]) -> list[tuple[CaseResult, Measurement]]:
    """The timed cases: those that changed come first, then the slowest."""
    pairs = [(result, result.measurement) for result in results if result.measurement]
    rank = {verdict: index for index, verdict in enumerate(_FIRST)}
    return sorted(pairs, key=lambda pair: (rank.get(pair[1].verdict, len(rank)), -pair[1].seconds))


def table(pairs: Sequence[tuple[CaseResult, Measurement]]) -> tuple[list[str], list[list[str]]]:
    """The names of the columns, and the rows. A column that would be empty is left out."""
    rows = [{"latency": result.id, **cells(measured)} for result, measured in pairs]
    names = sorted({name: None for row in rows for name in row}, key="verdict".__eq__)
    columns = [name for name in names if any(row.get(name) for row in rows)]
    return columns, [[row.get(name, "") for name in columns] for row in rows]


def cells(measured: Measurement) -> dict[str, str]:
    ratio = measured.ratio
    peers = {}
    for name, seconds in measured.peer_columns.items():
        peers[name] = format_seconds(seconds)
        peers[f"against {name}"] = format_factor(measured.seconds / seconds)
    how = ", stored samples" if measured.method == "stored" else ""
    slower = [f"slower by {ratio.value - 1:.0%}"] if ratio and measured.is_slower else []
    why = "; ".join([*slower, *measured.growth] if measured.growth else [])
    return {
        "time": measured.time + (" (emulated)" if measured.fingerprint.emulated else ""),
        measured.against.removeprefix("the "): _earlier_time(measured),
        f"against {measured.against}": "identical library"
        if measured.is_identical
        else f"{ratio or ''}{how}",
        **peers,
        "verdict": ": ".join(filter(None, [measured.verdict, why])),
    }


def _earlier_time(measured: Measurement) -> str:
    """The time that the ratio is to. On a machine that has drifted, the stored one differs."""
    if measured.ratio is None:
        return ""
    stored = measured.baseline_seconds
    if stored and measured.method == "stored":
        return format_seconds(stored)
    paired = format_seconds(measured.seconds / measured.ratio.value)
    if stored and measured.drift_warning:
        return f"{paired} in this run (drift: it was {format_seconds(stored)} when recorded)"
    return paired


def upgrades(run: Run) -> list[str]:
    """The versions that have changed since any of the baselines was recorded."""
    pairs = [] if run.upgrade else timed(run.cases)
    old = {item for _, measured in pairs for item in measured.baseline_versions.items()}
    now = run.versions | {COMMIT: commit_in(run.versions)}
    return [f"{name} {was} → {now.get(name)}" for name, was in sorted(old)]
