"""Splitting a run into shards, and merging them."""

import json

from tvm_harness.matrix.sharding import take_shard


def test_shards_cover_every_test_once_and_are_even():
    seconds = {f"case{n}": float(n % 17 + 1) for n in range(200)}
    tests = {f"{suite}[{case}]": case for case in [*seconds, "unknown"] for suite in ("a", "b")}
    shards = [take_shard(f"{index}/3", tests, seconds) for index in (1, 2, 3)]
    assert sorted(test for mine, _ in shards for test in mine) == sorted(tests)
    assert len({shard.split for _, shard in shards}) == 1
    loads = [
        sum(seconds.get(case, 9) for case in {tests[test] for test in mine}) for mine, _ in shards
    ]
    assert max(loads) - min(loads) <= 1


def test_shards_merge_and_the_gate_refuses_a_missing_one(project):
    project.model("relu")
    project.shipped("matmul_of_bias_sum")
    project.pytest("suites/", "--shard=1/2", "--update-expectations")
    alone = project.cli("gate")
    assert alone.returncode == 1
    assert "shard 2/2: is missing" in alone.stdout
    project.pytest("suites/", "--shard=2/2", "--update-expectations")
    assert project.cli("gate").returncode == 0
    assert json.loads(project.cli("merge", "--json").stdout)["missing_shards"] == []
    merged = project.last_run()
    assert len({case.id for case in merged.cases}) == len(merged.cases) == 8
    assert all((project.root / case.log).exists() for case in merged.cases if case.log)
    assert project.cli("gate").returncode == 0
