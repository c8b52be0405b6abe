"""Splits a run into shards of about equal length."""

import heapq
import os
import re
import statistics
from collections import defaultdict
from collections.abc import Mapping

from tvm_harness.core.errors import UsageError
from tvm_harness.core.record import key_of
from tvm_harness.core.run import Shard

# From GitHub Actions, GitLab and Buildkite. Each is the same in all the jobs of one pipeline.
_PIPELINE_VARIABLES = ("GITHUB_RUN_ID", "CI_PIPELINE_ID", "BUILDKITE_BUILD_ID")


def parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text.strip())
    if match is None or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard={text}: write I/N, with I from 1 to N")
    return int(match[1]), int(match[2])


def take_shard(
    text: str, tests: Mapping[str, str], seconds: Mapping[str, float]
) -> tuple[set[str], Shard]:
    """`tests` maps each test to its case.

    Tests of one case stay together, since they share a build.
    """
    index, count = parse_shard(text)
    groups = defaultdict(list)
    for test, case in tests.items():
        groups[case].append(test)
    usual = statistics.median([seconds[case] for case in groups if case in seconds] or [1.0])
    loads = [(0.0, number) for number in range(count)]
    members = defaultdict[int, list[str]](list)
    for case in sorted(groups, key=lambda case: (-seconds.get(case, usual), case)):
        load, number = loads[0]
        heapq.heapreplace(loads, (load + max(seconds.get(case, usual), 1e-3), number))
        members[number] += sorted(groups[case])
    pipeline = next(filter(None, map(os.environ.get, _PIPELINE_VARIABLES)), None)
    split = key_of(sorted(members.items()))[:12]
    return set(members[index - 1]), Shard(index, count, split, pipeline)
