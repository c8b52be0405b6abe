"""What reaches users' stored files stays as release 0.1.0 made it, with TVM 0.27.

Ids name baselines, signatures are in expectations, and inputs decide both errors and timings.
"""

import hashlib
import json
import subprocess
import sys
from importlib.metadata import version

import pytest

from support import CASES, DATA, ROOT
from tvm_harness.store.runs import read_run
from tvm_harness.suites.latency.conditions import baseline_key
from tvm_harness.suites.table import SUITES

MODELS = json.loads((DATA / "pinned/models.json").read_text())
RESULTS = json.loads((DATA / "pinned/results.json").read_text())
on_the_pinned_tvm = pytest.mark.skipif(
    not version("apache-tvm").startswith("0.27"), reason="the results are those of TVM 0.27"
)


def default_run(*options):
    command = [sys.executable, "-m", "pytest", "suites/", "-q", "-p", "no:cacheprovider", *options]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


def pinned_form(result):
    return f"{result.outcome}: {result.failure.signature}" if result.failure else result.outcome


def test_the_default_suites_collect_the_same_cases():
    lines = default_run("--collect-only").stdout.splitlines()
    ids = [line.partition("[")[2][:-1] for line in lines if "::" in line]
    assert sorted(ids) == sorted(name for suite in RESULTS.values() for name in suite)


def test_generated_inputs_and_baselines_keys(lab):
    for name, pinned in MODELS.items():
        if name in ("resnet18", "minilm"):
            continue  # they are downloads; the slow test below covers their results
        is_case = "baseline" in pinned
        model = lab.prepared(CASES / f"{name}.onnxtxt" if is_case else ROOT / f"models/{name}.toml")
        found = {"inputs": hashlib.sha256(model.input_sets[0].inputs.read_bytes()).hexdigest()[:16]}
        assert found | ({"baseline": baseline_key(model)} if is_case else {}) == pinned, name


@on_the_pinned_tvm
@pytest.mark.parametrize(
    ("suite", "levels"), [("accuracy", "0,3"), ("shapes", "0,blocked"), ("sizes", "0")]
)
def test_outcomes_and_signatures_of_the_small_cases(lab, suite, levels):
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
    assert found == RESULTS
