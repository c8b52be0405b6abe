"""Merge the shards of a run into one run, and copy the baselines that they recorded."""

import argparse

from tvm_harness.cli.context import config_of
from tvm_harness.cli.report import add_runs
from tvm_harness.cli.result import CommandResult
from tvm_harness.store.merging import gather, store_merged, take_baselines
from tvm_harness.wire.words import plural

configure = add_runs


def run(arguments: argparse.Namespace) -> CommandResult:
    results = config_of(arguments).results
    parts = gather(results, arguments.runs)
    merged = store_merged(results, parts)
    taken = take_baselines(results, parts, merged)
    lines = [f"Merged {plural(len(merged.merged), 'run')} into {merged.id}.", *merged.warnings]
    lines += [
        f"Shard {name} is missing, so the gate will refuse it." for name in merged.missing_shards
    ]
    if taken:
        lines.append(f"Imported {plural(taken, 'new baseline')}, with their builds.")
    data = {"run": merged.id, "missing_shards": merged.missing_shards, "baselines": taken}
    return CommandResult("\n".join(lines), data)
