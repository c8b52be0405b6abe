"""The verdict of a run, and its exit code."""

import json

import pytest

from tests.helpers import invented
from tests.helpers.farm import HOST, free_port
from tests.helpers.invented import DEAD, NEW, case, timed
from tvm_harness.report.verdict import decide, exit_code


@pytest.mark.parametrize(
    ("cases", "more", "verdict", "reason"),
    [
        ([case(), case("k", outcome="crash", status="known-failure"), timed()], {}, "pass", None),
        ([NEW], {}, "fail", "new_failures"),
        ([case()], {"other_failures": ("suites/test_own.py::test",)}, "fail", "new_failures"),
        ([timed(verdict="regressed", ratio=1.3)], {}, "fail", "regressions"),
        ([case(status="unexpected-pass")], {}, "fail", "stale_expectations"),
        ([timed(verdict="inconclusive")], {}, "fail", "unsettled"),
        ([case(), case("far", outcome="unavailable", status="skipped")], {}, "fail", "not_run"),
        ([case()], {"planned": ("suites/test_accuracy.py::test[x]",)}, "fail", "not_run"),
        ([case()], {"complete": False}, "fail", "not_run"),
        ([case(outcome="no-reference", status="skipped")], {}, "fail", "not_run"),
        ([case(), DEAD], {}, "infrastructure", "infrastructure"),
        ([NEW, DEAD], {}, "fail", "infrastructure"),
    ],
)
def test_the_gates_verdict(cases, more, verdict, reason):
    gate = decide(invented.run(*cases, **more))
    assert gate.verdict == verdict
    assert gate.reasons[reason] if reason else not any(gate.reasons.values())


@pytest.mark.parametrize("other", ["device-error", "unavailable", "bad-input"])
def test_a_finding_decides_for_check_as_it_does_for_the_gate(other):
    run = invented.run(NEW, case("other", outcome=other, status="error"))
    assert exit_code(run, "command") == exit_code(run, "gate") == 1


def test_check_and_the_gate_agree_on_a_new_failure_beside_a_dead_device(project):
    project.shipped("isinf_one_sign")
    project.settings(f'devices.gone.tracker = "{HOST}:{free_port()}"')
    answer = project.cli("check", "*", "--device=local,gone", "--opt-level=0", "--json")
    outcomes = [case["outcome"] for case in json.loads(answer.stdout)["cases"]]
    assert outcomes == ["wrong-values", "device-error"]
    assert answer.returncode == project.cli("gate").returncode == 1
