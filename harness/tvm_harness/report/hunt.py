"""Puts a hunt into words."""

import textwrap
from pathlib import Path

from tvm_harness.core.case import level_label
from tvm_harness.core.hunt import Defect, Hunt, Reported
from tvm_harness.core.units import format_duration
from tvm_harness.report.culprits import culprit_of
from tvm_harness.store.files import shown
from tvm_harness.wire.words import plural, some_of

_WIDTH, _MOST_NAMED = 100, 8


def headline_of(defect: Defect | Reported) -> str:
    culprit = culprit_of(defect.guilty_pass, defect.fault)
    return f"{defect.outcome} by {culprit}, with {', '.join(defect.operators)}"


def describe_hunt(hunt: Hunt, with_operators: bool = False) -> str:
    """Its first line is a headline."""
    shard = f", shard {hunt.shard}" if hunt.shard else ""
    found = plural(len(hunt.new), "new defect") if hunt.new else "no new defect"
    effort = f"{plural(hunt.graphs, 'graph')} and {format_duration(hunt.seconds)}"
    lines = [f"Hunt on {hunt.place} with the seed {hunt.seed}{shard}: {found} in {effort}"]
    for defect in hunt.new:
        lines += [
            "",
            f"{headline_of(defect)} (at {level_label(defect.level)}, from graph {defect.graph})",
            f"  {defect.message}",
            f"  {shown(Path(defect.reproducer))}",
        ]
    known = len(hunt.defects) - len(hunt.new)
    lines += ["", f"Known defects that stand: {known}. Graphs that failed: {hunt.failed}."]
    lines += [f"Mended: {some_of(hunt.mended, _MOST_NAMED)}"] * bool(hunt.mended)
    lines += [
        f"Not reported, since {why}: {plural(n, 'graph')}" for why, n in hunt.set_aside.items()
    ]
    lines += [f"Begun from a part of a model: {plural(hunt.from_models, 'graph')}"] * bool(
        hunt.from_models
    )
    lines += [f"Warning: {warning}" for warning in hunt.warnings]
    lines += _counts("Graphs in which each pass changed the module", hunt.passes)
    run = {op: counts.run for op, counts in hunt.operators.items()}
    if with_operators:
        return "\n".join(lines + _counts("Graphs in which each operator was run and compared", run))
    return "\n".join(
        [*lines, f"Operators run and compared: {sum(map(bool, run.values()))} of {len(run)}"]
    )


def _counts(title: str, counts: dict[str, int]) -> list[str]:
    names = sorted(counts, key=lambda name: -counts[name])
    text = ", ".join(f"{name}\0{counts[name]}" for name in names)
    wrapped = textwrap.wrap(text, _WIDTH, initial_indent="  ", subsequent_indent="  ")
    return [f"{title}:", *(line.replace("\0", " ") for line in wrapped)] if counts else []
