"""What triage found out about a slowdown, as data and in words."""

from typing import Any

from msgspec.structs import asdict

from tvm_harness.core.case import level_label
from tvm_harness.core.measurement import Measurement, Ratio
from tvm_harness.core.record import Record
from tvm_harness.triage.findings import Findings, describe_reduction, describe_workaround

SLOWER, UNDECIDED = "slower", "undecided"


class Slowdown(Record, frozen=True):
    # One of the above, or `pass`.
    outcome: str
    # `failing_level` is the level that may be slow, and `passing_level` is the other one.
    findings: Findings
    measurement: Measurement
    warnings: tuple[str, ...]
    reduced_ratio: Ratio | None = None

    def as_data(self) -> dict[str, Any]:
        measured = self.measurement
        return asdict(self.findings) | {
            "outcome": self.outcome,
            "seconds": measured.seconds,
            "threads": measured.fingerprint.threads,
            "ratio": measured.ratio,
            "layers": measured.layers,
            "reduced_ratio": self.reduced_ratio,
            "warnings": self.warnings,
        }


def describe_slowdown(slowdown: Slowdown) -> str:
    found, measured = slowdown.findings, slowdown.measurement
    slow, fast = (level_label(str(n)) for n in (found.failing_level, found.passing_level))
    rows = [("time", f"{measured.time}, {measured.ratio} against {fast}")]
    rows += [("warning", text) for text in slowdown.warnings]
    if slowdown.outcome == UNDECIDED:
        headline = f"whether {slow} is slower than {fast} is undecided: {measured.remedy}"
    elif slowdown.outcome == SLOWER:
        headline = f"slower at {slow} than at {fast}"
        rows.append(("at fault", f"{found.culprit}: {found.reason}"))
        rows += [("source", found.source)] if found.source else []
        rows += [("layer", str(layer)) for layer in measured.layers]
        rows += describe_reduction(found).items()
    else:
        why = (
            "both give the same library" if measured.is_identical else "there is nothing to triage"
        )
        headline = f"{slow} is no more than {measured.threshold:.0%} slower than {fast}: {why}"
    lines = [f"{found.model}: {headline}", *(f"  {label:<12} {text}" for label, text in rows)]
    return "\n".join([*lines, *describe_workaround(found, "is faster")])
