"""Builds that are packed, run elsewhere and collected."""

import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest

from tests.helpers.everywhere import through_a_bundle
from tests.helpers.models import CASES, DATA
from tvm_harness.bundle import packing


def outcomes(results):
    return {(result.model, result.opt_level): result.outcome for result in results}


def test_a_bundle_comes_back_as_a_run(project):
    project.shipped("isinf_one_sign")
    project.model("relu")
    project.settings(crashing="crashing_kernel")
    assert project.cli("bundle", "out", "--opt-level=0,crashing").returncode == 0
    assert "run.py" in project.cli("bundle", "--collect", "out").stderr
    subprocess.run([sys.executable, "out/run.py"], check=True)
    project.cli("bundle", "--collect", "out")
    assert project.last_run().versions["tvm-harness"] == version("tvm-harness")
    found = outcomes(project.last_run().cases)
    assert found["relu", 0] == "pass"
    assert found["relu", "crashing"] == "crash"
    assert found["isinf_one_sign", 0] == "wrong-values"


@pytest.mark.parametrize("version", [1, 2])
def test_a_bundle_of_each_format_still_opens(lab, version):
    folder = DATA / f"format-{version}/bundle"
    results = packing.collect(lab.open(CASES)[0], packing.read_bundle(folder)[0], folder)
    assert [result.outcome for result, _ in results] == ["wrong-values", "pass"]


def test_a_cpu_that_lacks_an_instruction_is_not_tvms_fault_in_a_bundle_either(lab):
    lab.model("relu")
    lab.settings(alien="illegal_instruction")
    here, (bundled,) = lab.run(levels="alien"), through_a_bundle(lab, levels="alien")[1]
    assert bundled.outcome == "device-error"
    assert bundled.failure == here.failure


def test_a_bundle_names_the_input_set_that_is_wrong(lab):
    lab.with_input_sets([1, np.inf], [0, -np.inf])
    (bundled,) = through_a_bundle(lab)[1]
    assert bundled.failure == lab.run(levels="2").failure
    assert "with the inputs of test_data_set_1" in bundled.failure.message
