"""A run's timings as table rows, for all report formats."""

from collections.abc import Iterable

from tvm_harness.core.measurement import Measurement, Verdict
from tvm_harness.core.result import CaseResult
from tvm_harness.core.units import format_factor
from tvm_harness.core.versions import COMMIT, commit_in

COLUMNS = ("latency", "time", "against the baseline", "verdict", "against onnxruntime")
_FIRST = [Verdict.REGRESSED, Verdict.INCONCLUSIVE, Verdict.IMPROVED]


def timed(results: Iterable[CaseResult]) -> list[tuple[CaseResult, Measurement]]:
    """The timed cases: those that changed come first, then the slowest."""
    pairs = [(result, result.measurement) for result in results if result.measurement]
    rank = {verdict: index for index, verdict in enumerate(_FIRST)}
    return sorted(pairs, key=lambda pair: (rank.get(pair[1].verdict, len(rank)), -pair[1].seconds))


def row(result: CaseResult, measured: Measurement) -> list[str]:
    theirs = measured.onnxruntime_seconds
    how = ", stored samples" if measured.method == "stored" else ""
    return [
        result.id,
        measured.time + (" (emulated)" if measured.fingerprint.emulated else ""),
        "identical library" if measured.is_identical else f"{measured.ratio or ''}{how}",
        ": ".join([measured.verdict, *measured.growth[:1]]),
        format_factor(measured.seconds / theirs) if theirs else "",
    ]


def upgrades(results: Iterable[CaseResult], versions: dict[str, str]) -> list[str]:
    """The versions that have changed since any of the baselines was recorded."""
    old = {item for _, measured in timed(results) for item in measured.baseline_versions.items()}
    now = versions | {COMMIT: commit_in(versions)}
    return [f"{name} {was} → {now.get(name)}" for name, was in sorted(old)]
