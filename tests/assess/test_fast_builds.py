"""`assess` ends with the build to ship."""

import json
import shutil

import pytest

from tests.assess.test_assess import QUICK, run_script
from tests.helpers.models import DATA, PRODUCT
from tvm_harness.assess import level_timing

pytestmark = pytest.mark.integration


def assess(project, *words):
    project.settings(f"{QUICK}\nopt-levels = [2, 'fast']")
    answer = project.cli("assess", *words, "--out=out", "--json")
    assert answer.returncode == 0, answer.stderr
    return json.loads(answer.stdout)


def test_a_defect_is_named_and_avoided(project):
    project.shipped("max_after_conv")
    found = assess(project, "max_after_conv", "--no-timing")
    assert found["target"] == "native"
    assert found["opt_level"] == "fast-no-ConvertLayout"
    assert "fast meets a defect in ConvertLayout" in found["notes"][0]
    assert [level["seconds"] for level in found["levels"]] == [None] * 3
    assert (
        'opt-levels = ["fast-no-ConvertLayout"]' in (project.root / found["manifest"]).read_text()
    )


def test_the_other_levels_are_tried_only_if_fast_fails(project):
    project.shipped("max_after_conv")
    found = json.loads(project.cli("assess", "max_after_conv", "--no-timing", "--json").stdout)
    tried = [level["opt_level"] for level in found["levels"]]
    assert tried == [0, 1, 2, 3, "fast", "fast-no-ConvertLayout"]


def test_a_repaired_graph_at_fast_comes_before_a_slower_level(project):
    model = DATA / "exports/bert_ortopt.onnx"
    found = json.loads(project.cli("assess", model, "--no-timing", "--json").stdout)
    assert (found["prepare"], found["opt_level"]) == ("repair", "fast")


def test_a_tuned_build_is_exported_with_its_records(project):
    project.model("m", PRODUCT)
    found = assess(project, "m", "--tune=1", "--no-timing")
    assert found["opt_level"] == "tuned"
    shutil.rmtree(project.results / "tuning")
    moved = shutil.move(project.root / "out", project.root / "elsewhere")
    assert run_script(f"{moved}/build.py").returncode == 0
    shutil.copy(f"{moved}/m.toml", project.root / "models")
    shutil.copytree(f"{moved}/m.tuning", project.root / "models/m.tuning")
    project.pytest("suites/").assert_outcomes(passed=1)
    assert project.last_run().cases[0].id == "m-native-tuned"


@pytest.mark.slow
def test_a_build_that_is_far_behind_is_not_timed(project, monkeypatch):
    project.model("m", PRODUCT.replace("32", "700").replace("64", "1024"))
    monkeypatch.setattr(level_timing, "_HOPELESS", 2)
    found = assess(project, "m")
    assert found["opt_level"] == "fast"
    assert [level["is_rough"] for level in found["levels"]] == [True, False]
    assert found["threads"] >= 1
