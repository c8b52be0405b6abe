"""The hunt under pytest: opt-in, in the nightly report, and in the gate only on request."""

import json

import pytest

from tests.helpers.models import PRODUCT

OWN = "def test_hunt(defect_hunt):\n    defect_hunt(graphs=4, seed=1).assert_ok()\n"
PICKY = '[tool.tvm-harness.pipelines]\npicky = ["planted:refusing_products", "LegalizeOps"]'


@pytest.fixture
def hunting(project):
    """Its hunt triggers the planted fault, and its only model does not."""
    project.model("gemm", PRODUCT.replace("MatMul", "Add").replace("64", "32"))
    project.write("suites/test_hunt.py", OWN)
    project.settings(f'opt-levels = ["picky"]\n{PICKY}')
    return project


def test_it_runs_only_when_it_is_named_or_at_night(project):
    project.suite("hunt")
    project.model("relu")
    for arguments, is_run in (("suites/", 0), ("suites/ --nightly", 1), ("suites/test_hunt.py", 1)):
        listed = project.pytest(*arguments.split(), "--collect-only", "-q").stdout.str()
        assert listed.count("test_no_new_defect") == is_run


def test_the_shipped_suite_hunts_for_the_settings_time_with_the_nights_seed(project):
    project.suite("hunt")
    project.settings("opt-levels = [0]\nhunt = { seconds = 0.5 }")
    done = project.pytest("suites/test_hunt.py", "--update-expectations")
    run = project.last_run()
    assert done.ret == 0
    assert run.hunts[0].graphs > 0
    assert run.hunts[0].seed >= int(run.started[:10].replace("-", ""))


def test_a_nights_new_defect_is_in_every_report_and_leaves_the_gate_green(open_report, hunting):
    done = hunting.pytest("suites/", "--nightly", "-n2")
    assert done.ret == 0
    assert done.parseoutcomes()["xfailed"] == 1
    assert "compile-error by NoProducts, with MatMul" in done.stdout.str()
    assert not (hunting.results / "defects.toml").exists()
    gate = hunting.cli("gate", "--complete")
    assert gate.returncode == 0
    assert "in generated graphs" in gate.stdout
    assert "NoProducts" in hunting.cli("report", "--format=markdown").stdout
    (stored,) = json.loads(hunting.cli("report", "--format=json").stdout)["hunts"]
    assert "NoProducts" in [defect["guilty_pass"] for defect in stored["defects"]]
    page = open_report(str(hunting.results))
    assert "this pass takes no <b>product</b>" in page.text_content("body")

    # The command that the report gives makes them known.
    (advice,) = (line for line in done.outlines if line.startswith("  tvm-harness hunt"))
    assert hunting.cli(*advice.split()[1:]).returncode == 0
    assert hunting.pytest("suites/test_hunt.py").ret == 0
    assert hunting.cli("gate", "--complete").returncode == 1


def test_the_settings_can_have_it_fail_the_gate(hunting):
    hunting.settings(f'opt-levels = ["picky"]\nhunt = {{ gate = true }}\n{PICKY}')
    assert hunting.pytest("suites/", "--nightly").ret == 1
    gate = hunting.cli("gate")
    assert gate.returncode == 1
    assert "hunt-NoProducts-MatMul" in gate.stdout


def test_a_night_with_a_hunt_and_no_case_has_tested_nothing(hunting):
    (hunting.root / "suites/test_accuracy.py").unlink()
    hunting.write("suites/test_hunt.py", OWN.replace("graphs=4", "graphs=1"))
    hunting.pytest("suites/", "--nightly")
    assert hunting.last_run().hunts[0].graphs == 1
    assert hunting.cli("gate").returncode == 1
