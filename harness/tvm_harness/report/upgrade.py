"""Describes the result of `upgrade` in words."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from tvm_harness.core.evidence import Evidence, Part
from tvm_harness.core.upgrade import Difference, Upgrade
from tvm_harness.core.versions import COMMIT, changed_versions, tvm_name
from tvm_harness.report.documents import Document
from tvm_harness.report.evidence import unchecked_section
from tvm_harness.store.files import shown
from tvm_harness.wire.words import plural, some_of

_MAX_NAMED, _MAX_NODES = 8, 3


def headline_of(upgrade: Upgrade) -> str:
    tvm = f"TVM {tvm_name(upgrade.before)} → {tvm_name(upgrade.after)}"
    counts = [f"{len(found)} {title.lower()}" for title, found in _lists(upgrade)[:-1] if found]
    if upgrade.verdict == "unverified":
        return f"{tvm} is unverified: {Evidence(unchecked=upgrade.unchecked).missing[0]}"
    return f"{tvm} is {upgrade.verdict}: {', '.join(counts) or 'nothing broke or got slower'}"


def describe_upgrade(upgrade: Upgrade) -> Document:
    changed = changed_versions(upgrade.before, upgrade.after).items()
    others = [
        f"{name} {was} → {now}" for name, (was, now) in changed if name not in ("tvm", COMMIT)
    ]
    parts = []
    for title, found in _lists(upgrade):
        if not found:
            continue
        causes = defaultdict(list)
        for each in found:
            causes[each.cause].append(each)
        lines = [line for members in causes.values() for line in _cause(title, members)]
        parts.append("\n  ".join([title, *lines]))
    parts.append(unchecked_section(e for e in upgrade.unchecked if e.kind is not Part.CASE))
    same = f"Under both, {plural(upgrade.pass_under_both, 'case')} passed"
    parts.append(f"{same} and {upgrade.fail_under_both} failed.")
    return Document(headline_of(upgrade), [f"  also {text}" for text in others], parts)


def _lists(upgrade: Upgrade) -> list[tuple[str, tuple[Difference, ...]]]:
    return [
        ("Broke", upgrade.broke),
        ("Slower", upgrade.slower),
        ("Costlier", upgrade.costlier),
        ("Not compared", upgrade.not_compared),
        ("Fixed", upgrade.fixed),
        ("Faster", upgrade.faster),
        ("Notes", upgrade.notes),
    ]


def _cause(title: str, members: Sequence[Difference]) -> list[str]:
    first = members[0]
    ids = some_of([each.id for each in members], _MAX_NAMED)
    if title in ("Slower", "Costlier", "Faster"):
        repeat = [f"  {'repeat':<12} {first.repeat}"] if first.repeat else []
        return [*(f"{each.id}: {each.message}" for each in members), *repeat]
    if title in ("Notes", "Not compared"):
        said = [f"{each.id} ({each.message})" if each.message else each.id for each in members]
        return [first.cause, f"  {some_of(said, _MAX_NAMED)}"]
    rows = {
        "cases": ids,
        "at fault": first.at_fault,
        "reduced to": some_of(first.reduced_nodes, _MAX_NODES)
        + ("; the budget ran out, so it may shrink further" if first.ran_out_of_time else ""),
        "model": first.reduced_model and shown(Path(first.reduced_model)),
        "reproducer": first.reproducer and shown(Path(first.reproducer)),
        "not reduced": first.untraced,
    }
    lines = [first.message, *(f"  {label:<12} {text}" for label, text in rows.items() if text)]
    if apart := first.divergence:
        where = f"in {apart.stage}" if apart.stage else "unknown"
        lines.append(f"  {'IR differs':<12} {where}: {apart.reason}")
        lines += [f"    - {call}" for call in apart.only_before]
        lines += [f"    + {call}" for call in apart.only_after]
    return lines
