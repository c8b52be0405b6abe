"""Describes the results of hunts in words."""

import shlex
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from tvm_harness.core.case import level_label
from tvm_harness.core.evidence import Evidence
from tvm_harness.core.hunt import Hunt, ReportedDefect, new_defects
from tvm_harness.core.units import format_duration
from tvm_harness.core.versions import tvm_name
from tvm_harness.report.culprits import culprit_of
from tvm_harness.report.documents import Document
from tvm_harness.report.evidence import unchecked_section
from tvm_harness.store.files import shown
from tvm_harness.wire.words import plural, some_of

_WIDTH, _MAX_NAMED = 100, 8


def headline_of(defect: ReportedDefect) -> str:
    culprit = culprit_of(defect.guilty_pass, defect.fault)
    return f"{defect.outcome} by {culprit}, with {', '.join(defect.operators)}"


def describe_hunts(hunts: Sequence[Hunt], with_operators: bool = False) -> list[Document]:
    """One for each target and device. Shards are combined."""
    places = defaultdict[str, list[Hunt]](list)
    for hunt in hunts:
        places[hunt.place].append(hunt)
    return [_describe(shards, with_operators) for shards in places.values()]


def _describe(shards: Sequence[Hunt], with_operators: bool) -> Document:
    versions = shards[0].versions
    details = [f"TVM {tvm_name(versions)}"] if versions else []
    parts = [unchecked_section(each for hunt in shards for each in hunt.unchecked)]
    parts += map(_finding, new_defects(shards))
    if unkept := [hunt for hunt in shards if (hunt.new or hunt.mended) and not hunt.was_kept]:
        advice = "To record this in the known defects, run:"
        parts.append("\n  ".join([advice, *map(_repeat, unkept)]))
    parts.append("\n".join([*_remarks(shards), *_coverage_lines(shards, with_operators)]))
    return Document(_headline(shards), details, parts)


def _headline(shards: Sequence[Hunt]) -> str:
    first = shards[0]
    seeds = " and ".join(dict.fromkeys(str(hunt.seed) for hunt in shards))
    shard = f", shard {first.shard}" if first.shard and len(shards) == 1 else ""
    unchecked = tuple(each for hunt in shards for each in hunt.unchecked)
    if new := new_defects(shards):
        found = plural(len(new), "new defect")
    elif Evidence(unchecked=unchecked).missing:
        found = "unverified, since too little could be checked"
    else:
        found = "no new defect"
    graphs = plural(sum(hunt.graphs for hunt in shards), "graph")
    duration = format_duration(sum(hunt.seconds for hunt in shards))
    return f"Hunt on {first.place} with the seed {seeds}{shard}: {found} in {graphs} and {duration}"


def _finding(defect: ReportedDefect) -> str:
    origin = (
        f"a neighbour of {defect.neighbour_of}" if defect.neighbour_of else f"graph {defect.graph}"
    )
    lines = [
        f"{headline_of(defect)} (at {level_label(defect.level)}, from {origin})",
        defect.message,
    ]
    if defect.known_elsewhere:
        lines.append(defect.known_elsewhere)
    if defect.source:
        lines.append(f"start at {defect.source}")
    lines += [shown(Path(path)) for path in (defect.reproducer, defect.upstream_test) if path]
    return "\n  ".join(lines)


def _repeat(hunt: Hunt) -> str:
    shard = [f"--shard={hunt.shard}"] if hunt.shard else []
    own = (d for d in hunt.new if d.seed == hunt.seed and not (d.neighbour_of or d.known_elsewhere))
    graphs = 1 + max((defect.graph for defect in own), default=-1)
    words = [f"--seed={hunt.seed}", f"--graphs={graphs}", *shard, *hunt.options]
    return shlex.join(["tvm-harness", "hunt", *words, "--update-expectations"])


def _remarks(shards: Sequence[Hunt]) -> list[str]:
    known = {defect.name for hunt in shards for defect in hunt.defects if defect.known}
    failed = sum(h.failed for h in shards)
    from_models = sum(h.from_models for h in shards)
    lines = [f"Known defects that still reproduce: {len(known)}. Graphs that failed: {failed}."]
    if fixed := list(dict.fromkeys(name for hunt in shards for name in hunt.mended)):
        lines.append(f"Fixed: {some_of(fixed, _MAX_NAMED)}")
    for name, found in {n: f for hunt in shards for n, f in hunt.not_mended.items()}.items():
        shown_by = f"its neighbours show {some_of(found, _MAX_NAMED)}"
        lines.append(f"Not fixed: the model of {name} passes, but {shown_by}")
    for why, count in _sums(hunt.set_aside for hunt in shards).items():
        lines.append(f"Not reported, since {why}: {plural(count, 'graph')}")
    if from_models:
        lines.append(f"Seeded with a subgraph of a model: {plural(from_models, 'graph')}")
    return [*lines, *dict.fromkeys(f"Warning: {text}" for h in shards for text in h.warnings)]


def _coverage_lines(shards: Sequence[Hunt], with_operators: bool) -> list[str]:
    if not any(hunt.graphs for hunt in shards):
        return []
    passes = _sums(hunt.passes for hunt in shards)
    lines = _counts("Graphs in which each pass changed the module", passes)
    run = _sums({op: counts.run for op, counts in hunt.operators.items()} for hunt in shards)
    if with_operators:
        run = +run if shards[0].is_aimed else run
        return lines + _counts("Graphs in which each operator was run and compared", run)
    return [*lines, f"Operators run and compared: {sum(map(bool, run.values()))} of {len(run)}"]


def _sums(parts: Iterable[Mapping[str, int]]) -> Counter[str]:
    total = Counter[str]()
    for part in parts:
        total.update(part)
    return total


def _counts(title: str, counts: Counter[str]) -> list[str]:
    text = ", ".join(f"{name}\0{count}" for name, count in counts.most_common())
    wrapped = textwrap.wrap(text, _WIDTH, initial_indent="  ", subsequent_indent="  ")
    return [f"{title}:", *(line.replace("\0", " ") for line in wrapped)] if counts else []
