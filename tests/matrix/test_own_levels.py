"""A manifest's own levels and targets, and the level that the latency suite adds."""

import json
import shutil

import pytest

from tests.helpers.models import CASES, DATA, DYNAMIC, PRODUCT
from tvm_harness.matrix.config import configure
from tvm_harness.matrix.matrix import Matrix
from tvm_harness.matrix.options import Options
from tvm_harness.store.project import load_project
from tvm_harness.suites.table import SUITES

OWN = 'opt-levels = ["fast"]\ntargets = ["native"]\ntags = ["tuning"]'


def cases_of(lab, suite, extra_levels=(), **options):
    session, _ = lab.open()
    config = configure(load_project(lab.root), Options(**options))
    return SUITES[suite].cases(session, Matrix(config, SUITES), extra_levels)


def ids_of(lab, suite, *arguments, **options):
    return [case.id for case in cases_of(lab, suite, *arguments, **options)]


@pytest.mark.parametrize(
    ("suite", "expected"),
    [
        *(
            (suite, "own-native-fast")
            for suite in ("accuracy", "shapes", "sizes", "latency", "cpp")
        ),
        ("remote", "own-loopback-native-fast"),
        ("tuning", "own-loopback-native-tuned"),
    ],
)
def test_every_suite_respects_them(lab, suite, expected):
    lab.model("own", DYNAMIC, OWN)
    assert ids_of(lab, suite, ["blocked"]) == [expected]


def test_other_models_keep_the_settings(lab):
    lab.model("own", manifest=OWN)
    lab.model("plain")
    lab.settings("opt-levels = [2]")
    assert ids_of(lab, "accuracy") == ["plain-llvm-O2", "own-native-fast"]


def test_options_override_them(lab):
    lab.model("own", manifest=OWN)
    assert ids_of(lab, "accuracy", opt_level=("1",), target=("llvm",)) == ["own-llvm-O1"]


def test_a_misspelt_level_is_an_error_of_that_model_alone(lab):
    lab.model("own", manifest='opt-levels = ["fats"]')
    (case,) = cases_of(lab, "accuracy")
    assert "own.toml: there is no level 'fats'" in case.model.problem


def test_a_manifest_of_format_3_opens(lab):
    shutil.copy(DATA / "format-3/manifest/shipped.toml", lab.root / "models")
    lab.model("shipped")
    assert ids_of(lab, "accuracy") == ["shipped-native-O2", "shipped-native-fast"]


def test_a_model_that_was_never_tuned_is_told_so(lab):
    lab.model("m")
    assert "there is no tuning database" in lab.run(levels="tuned", suite="shapes").failure.message


def test_the_latency_suite_adds_fast_only_to_the_default_levels(lab):
    lab.model("m")
    assert ids_of(lab, "latency")[-1] == "m-llvm-fast"
    lab.settings("opt-levels = [2]")
    assert ids_of(lab, "latency") == ["m-llvm-O2"]


@pytest.mark.slow
def test_fast_can_fail_the_run_only_once_it_has_a_baseline(project):
    def latency(*options):
        project.pytest("suites/test_latency.py", "-k", "fast", *options)
        return json.loads(project.cli("gate", "--json").stdout)["reasons"]

    project.suite("latency")
    project.model("m", PRODUCT)
    assert not any(latency().values())
    assert latency("--opt-level=fast")["unsettled"] != []
    latency("--update-baseline")
    project.write("models/m.onnxtxt", (CASES / "max_after_conv.onnxtxt").read_text())
    assert latency()["new_failures"] != []
    shutil.rmtree(project.results / "baselines")
    assert latency()["new_failures"] == []
