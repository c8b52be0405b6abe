"""Joins shards into one run."""

import itertools
import shutil
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.core.errors import UsageError
from tvm_harness.core.run import Run
from tvm_harness.core.versions import tvm_name
from tvm_harness.store import files
from tvm_harness.store.baselines import Baselines
from tvm_harness.store.history import ONE_NIGHT, remember
from tvm_harness.store.runs import (
    RunWriter,
    find_run,
    new_run_id,
    read_run,
    suite_runs,
)


def gather(results: Path, names: Sequence[str]) -> list[tuple[Path, Run]]:
    """The named runs. With no name: the latest run and the other shards of its night."""
    paths = [find_run(results, name).resolve() for name in names or ["latest"]]
    found = [
        (path if path.is_dir() else path.parent, read_run(path)) for path in dict.fromkeys(paths)
    ]
    if names or (shard := found[0][1].shard) is None:
        return found
    for folder in itertools.islice(suite_runs(results), 1, None):
        other = read_run(folder)
        if not other.shard or other.shard.split != shard.split or _apart(other, found[-1][1]):
            break
        found.append((folder, other))
    # Scan from the oldest shard, because a night ends only where a shard's index repeats.
    night: dict[int, tuple[Path, Run]] = {}
    for folder, run in reversed(found):
        index = run.shard.index if run.shard else 0
        if index in night or any(_apart(run, earlier) for _, earlier in night.values()):
            night = {}
        night[index] = (folder, run)
    return list(night.values())


def _apart(one: Run, other: Run) -> str | None:
    """Why two shards cannot belong to the same night, or None if they can."""
    if abs(one.start - other.start) > ONE_NIGHT:
        return f"it began at {one.started}, and {other.id} at {other.started}"
    pipelines = {run.shard.pipeline for run in (one, other) if run.shard}
    if len(pipelines - {None}) > 1:
        return f"it and {other.id} are from different CI pipelines"
    if tvm_name(one.versions) != tvm_name(other.versions):
        return f"it and {other.id} tested different versions of TVM"
    return None


def merge(runs: Sequence[Run]) -> Run:
    """Combine the runs. A shard from an earlier night is left out, and counts as missing.

    Until it is stored, the result has the id of the newest run.
    """
    newest, warnings = max(runs, key=lambda run: (run.shard is not None, run.start)), []
    stale = {run.id: why for run in runs if run.shard and (why := _apart(run, newest))}
    warnings += [f"shard run {name} is left out: {why}" for name, why in stale.items()]
    runs = [run for run in runs if run.id not in stale]
    shards = [run.shard for run in runs if run.shard]
    if len(runs) == 1 and not shards:
        return runs[0]
    missing = [name for run in runs for name in run.missing_shards]
    for split, count in sorted({(shard.split, shard.count) for shard in shards}):
        indices = [shard.index for shard in shards if shard.split == split]
        if len(set(indices)) < len(indices):
            raise UsageError("one shard is given twice; name each shard's run once")
        missing += [f"{i}/{count}" for i in range(1, count + 1) if i not in indices]
    warnings += [warning for run in runs for warning in run.warnings]
    if len({shard.split for shard in shards}) > 1:
        warnings.append(
            "the shards were split differently: give each the same options and durations"
        )
    if len({tvm_name(run.versions) for run in runs if run.versions}) > 1:
        warnings.append("the merged runs tested different versions of TVM")
    first = min(runs, key=lambda run: (not run.versions, run.started))
    return replace(
        first,
        id=newest.id,
        shard=None,
        merged=tuple(run.id for run in runs),
        missing_shards=tuple(missing),
        complete=all(run.complete for run in runs),
        is_whole=first.is_whole if len(shards) == len(runs) else None,
        compile_only=all(run.compile_only for run in runs),
        started=min(run.started for run in runs),
        error=next((run.error for run in runs if run.error), None),
        own_tests=tuple(test for run in runs for test in run.own_tests),
        seconds=max(run.seconds for run in runs),
        warnings=tuple(dict.fromkeys(warnings)),
        planned=tuple(test for run in runs for test in run.planned),
        other_failures=tuple(test for run in runs for test in run.other_failures),
        cases=tuple(case for run in runs for case in run.cases),
        hunts=tuple(hunt for run in runs for hunt in run.hunts),
    )


def store_merged(results: Path, parts: Sequence[tuple[Path, Run]]) -> Run:
    run = merge([part for _, part in parts])
    if not run.merged:
        raise UsageError("there is only one run, and it is no shard; name the runs to merge")
    run = replace(run, id=new_run_id())
    folder = results / "runs" / run.id
    with files.writing(folder):
        folder.mkdir(parents=True)
        for log in (
            p for source, part in parts if part.id in run.merged for p in source.glob("*.log")
        ):
            shutil.copyfile(log, folder / log.name)
    cases = (replace(c, log=c.log and files.shown(folder / Path(c.log).name)) for c in run.cases)
    run = replace(run, cases=tuple(cases))
    RunWriter(results, run)
    remember(results, run)
    return run


def take_baselines(results: Path, parts: Sequence[tuple[Path, Run]], merged: Run) -> int:
    """Copy the baselines that shards recorded in their own results folders."""
    return sum(
        Baselines(results).take_from(Baselines(folder.parents[1]), run)
        for folder, run in parts
        if run.id in merged.merged
        and folder.parent.name == "runs"
        and folder.parents[1] != results.resolve()
    )
