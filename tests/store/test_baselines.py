"""Baselines move from a shard's folder with their builds, and unused builds expire."""

import os

from msgspec.structs import replace

from tests.helpers import invented
from tvm_harness.core.result import BuildInfo
from tvm_harness.store.baselines import Baselines
from tvm_harness.store.files import sha256_of


def kept_library(results, content):
    library = results.parent / "library.so"
    library.write_text(content)
    Baselines(results).keep_build(library)
    return sha256_of(library)


def recorded(results, model, day):
    result = invented.timed(model, library=kept_library(results, model))
    result = replace(result, build=BuildInfo("program", 1, (), 1.0, 1, 1))
    Baselines(results).record(result, invented.run(day=day))
    return result


def test_only_the_baselines_of_the_given_run_are_taken(tmp_path):
    shard, whole = tmp_path / "shard", Baselines(tmp_path / "whole")
    fresh, stale = recorded(shard, "fresh", day=1), recorded(shard, "stale", day=0)
    run = invented.run(fresh, stale, invented.case("untimed"), day=1)
    assert whole.take_from(Baselines(shard), run) == 1
    assert whole.build(whole.read(fresh.device, fresh.id, "fresh")).read_text() == "fresh"
    assert whole.read(stale.device, stale.id, "stale") is None


def test_a_build_is_dropped_only_if_it_is_old_and_unused(tmp_path):
    results = tmp_path / "results"
    recorded(results, "used", day=0)
    kept_library(results, "unused")
    for path in results.glob("builds/*.so"):
        os.utime(path, (0, 0))
    kept_library(results, "recent")
    Baselines(results).drop_unused_builds()
    assert {path.read_text() for path in results.glob("builds/*.so")} == {"used", "recent"}
