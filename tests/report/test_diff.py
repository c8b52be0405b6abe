"""`tvm-harness diff`."""

import json
from importlib.metadata import version

import pytest
from msgspec.structs import replace

from tests.helpers import invented
from tests.helpers.invented import case, timed
from tests.helpers.projects import cli
from tvm_harness.report.diff import compare_runs


def test_diff_tells_a_changed_failure_from_the_same_one():
    before = invented.run(case("a", outcome="crash"), case("b", outcome="crash"), case("gone"))
    after = invented.run(case("a", outcome="crash"), case("b", outcome="crash", message="other"))
    changes = compare_runs(before, after)
    assert [[c.model for c in kind] for kind in (changes.changed, changes.not_compared)] == [
        ["b"],
        ["gone"],
    ]


@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [
        ("compiled", "compile-error", "broke"),
        ("compiled", "crash", "broke"),
        ("import-error", "compiled", "fixed"),
        ("compiled", "compiled", "same"),
        ("pass", "compiled", "not_compared"),
        # A build that was not run says nothing of its values.
        ("wrong-values", "compiled", "not_compared"),
        ("compiled", "wrong-values", "not_compared"),
    ],
)
def test_diff_of_runs_that_only_compiled(tmp_path, before, after, kind):
    for day, outcome in enumerate((before, after)):
        seen = case(outcome=outcome)
        if outcome == "wrong-values":
            seen = replace(seen, failure=replace(seen.failure, stage="compare"))
        run = invented.run(seen, day=day, compile_only=outcome == "compiled")
        invented.store(tmp_path / "results", run)
    answer = cli(tmp_path, "diff", "--json")
    assert len(json.loads(answer.stdout)[kind]) == 1
    assert answer.returncode == int(kind == "broke")


def test_diff_tells_two_targets_on_one_board_apart():
    def run(outcome):
        named = case(outcome=outcome, device="board", target="llvm-a53", id="a53")
        return invented.run(named, case(device="board", target="llvm-a72"))

    assert [change.id for change in compare_runs(run("pass"), run("crash")).broke] == ["a53"]


@pytest.mark.parametrize(
    ("tonight", "code"),
    [
        (timed(verdict="regressed", ratio=1.3), 1),
        (case(outcome="device-error", status="error", suite="latency"), 3),
        (timed(verdict="improved", ratio=0.7), 0),
    ],
)
def test_diff_agrees_with_the_gate_on_what_is_bad(tmp_path, tonight, code):
    for day, result in enumerate((timed(), tonight)):
        invented.store(tmp_path / "results", invented.run(result, case("other"), day=day))
    assert cli(tmp_path, "diff").returncode == cli(tmp_path, "gate").returncode == code


def test_diff_across_tvm_releases(project, old_python):
    if version("apache-tvm").startswith("0.26"):
        pytest.skip("the installed TVM is the old one")
    project.shipped("gather_elements_negative", "prelu_per_channel", "lstm_step")
    project.cli("check", "*", "--opt-level=0", f"--tvm-python={old_python}")
    project.cli("check", "*", "--opt-level=0")
    upgrade = project.cli("diff")
    assert upgrade.returncode == 0
    assert "tvm 0.26.0 → 0.27" in upgrade.stdout
    assert "Fixed (2)\n  gather_elements_negative-llvm-O0: wrong-values → pass" in upgrade.stdout
    downgrade = project.cli("diff", "latest", "previous", "--json")
    broke = [change["model"] for change in json.loads(downgrade.stdout)["broke"]]
    assert downgrade.returncode == 1
    assert broke == ["gather_elements_negative", "prelu_per_channel"]
