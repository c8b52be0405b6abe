"""Ids, signatures and generated inputs end up in users' stored files, so they must not change."""

import hashlib
import json
import subprocess
import sys
from collections import Counter
from importlib.metadata import version

import pytest

from tests.helpers.models import CASES, DATA, ROOT
from tests.helpers.projects import cli
from tvm_harness.store.runs import read_run
from tvm_harness.suites.table import SUITES
from tvm_harness.timing.conditions import baseline_key

MODELS = json.loads((DATA / "pinned/models.json").read_text())
RESULTS = json.loads((DATA / "pinned/results.json").read_text())
on_the_pinned_tvm = pytest.mark.skipif(
    not version("apache-tvm").startswith("0.27"), reason="the results are those of TVM 0.27"
)
OUTCOMES = json.loads((DATA / "case_outcomes.json").read_text())


def check_the_small_cases(folder, *options):
    assert cli(folder, "check", CASES, *options).returncode == 1
    return read_run(folder / "results/runs/latest")


def outcomes_measured_with_plain_tvm(release):
    return {
        f"{name}-llvm-O{level}": outcome
        for name, known in OUTCOMES.items()
        for level, outcome in enumerate(known[release])
    }


@on_the_pinned_tvm
@pytest.mark.integration
def test_outcomes_and_signatures_of_the_small_cases(tmp_path):
    results = check_the_small_cases(tmp_path).cases
    assert {r.id: pinned_form(r) for r in results} == {
        r.id: RESULTS["accuracy"][r.id] for r in results
    }
    outcomes = {result.id: result.outcome for result in results}
    assert outcomes_measured_with_plain_tvm("0.27").items() <= outcomes.items()


@pytest.mark.slow
def test_outcomes_of_the_small_cases_with_the_previous_tvm(tmp_path, old_python):
    run = check_the_small_cases(tmp_path, f"--tvm-python={old_python}")
    assert run.versions["tvm"].startswith("0.26")
    outcomes = {result.id: result.outcome for result in run.cases}
    assert outcomes_measured_with_plain_tvm("0.26").items() <= outcomes.items()


def default_run(*options):
    command = [sys.executable, "-m", "pytest", "suites/", "-q", "-p", "no:cacheprovider", *options]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


def pinned_form(result):
    return f"{result.outcome}: {result.failure.signature}" if result.failure else result.outcome


def test_the_default_suites_still_collect_every_pinned_case():
    lines = default_run("--collect-only").stdout.splitlines()
    ids = [line.partition("[")[2][:-1] for line in lines if "::" in line]
    assert Counter(name for suite in RESULTS.values() for name in suite) - Counter(ids) == Counter()


def test_generated_inputs_and_baselines_keys(lab):
    for name, pinned in MODELS.items():
        if name in ("resnet18", "minilm"):
            continue  # they are downloads; the slow test below covers their results
        is_case = "baseline" in pinned
        model = lab.prepared(CASES / f"{name}.onnxtxt" if is_case else ROOT / f"models/{name}.toml")
        found = {"inputs": hashlib.sha256(model.input_sets[0].inputs.read_bytes()).hexdigest()[:16]}
        assert found | ({"baseline": baseline_key(model)} if is_case else {}) == pinned, name


@on_the_pinned_tvm
@pytest.mark.parametrize(("suite", "levels"), [("shapes", "0,blocked"), ("sizes", "0")])
@pytest.mark.integration
def test_the_shape_suites_on_the_small_cases(lab, suite, levels):
    results = lab.run_all(CASES, levels, suite, select=SUITES[suite])
    assert len(results) >= 4
    assert {r.id: pinned_form(r) for r in results} == {r.id: RESULTS[suite][r.id] for r in results}


@on_the_pinned_tvm
@pytest.mark.slow
def test_outcomes_and_signatures_of_every_default_suite(tmp_path):
    default_run("-n", "auto", "--dist=worksteal", f"--results={tmp_path}")
    found = {suite: {} for suite in RESULTS}
    for result in read_run(tmp_path / "runs/latest").cases:
        found[result.suite][result.id] = pinned_form(result)
    assert {
        suite: {id_: found[suite].get(id_) for id_ in RESULTS[suite]} for suite in RESULTS
    } == RESULTS
