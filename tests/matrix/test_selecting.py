"""Selecting models by an operator, or by a known defect's name."""

import json

from tests.helpers.models import SIGMOID


def test_an_operator_selects_the_models_that_have_it(project):
    project.model("relu")
    project.model("sigmoid", SIGMOID)
    done = project.cli("check", "--operator=Sigmoid", "--opt-level=0", "--json")
    assert [case["model"] for case in json.loads(done.stdout)["cases"]] == ["sigmoid"]
    project.pytest("suites/", "--operator=Relu", "--opt-level=0").assert_outcomes(passed=1)
    assert [case.model for case in project.last_run().cases] == ["relu"]
    assert project.cli("gate", "--complete").returncode == 1


def test_an_operator_that_no_model_has_is_not_green(project):
    project.model("relu")
    assert project.cli("check", "--operator=Elu").returncode == 2
    assert project.pytest("suites/", "--operator=Elu").ret != 0


def test_a_known_defect_is_a_model_even_in_a_project_that_never_hunted(project):
    done = project.cli("check", "Elu-import-error", "--opt-level=0", "--json")
    assert [case["outcome"] for case in json.loads(done.stdout)["cases"]] == ["import-error"]
    assert project.pytest("suites/", "--model=Elu-import-error", "--opt-level=0").ret == 1
