"""Builds that are packed, run elsewhere and collected."""

import json
import shutil
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest

from tests.helpers.everywhere import through_a_bundle
from tests.helpers.models import CASES, DATA
from tvm_harness.bundle import packing
from tvm_harness.wire.arithmetic import Arithmetic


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


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_bundle_of_each_format_still_opens(lab, version):
    folder = DATA / f"format-{version}/bundle"
    results = packing.collect(lab.open(CASES)[0], packing.read_bundle(folder)[0], folder)
    assert [result.outcome for result, _ in results] == ["wrong-values", "pass"]


@pytest.mark.parametrize(
    ("flags", "arithmetic"),
    [
        ({"has_fast_math": True}, Arithmetic(functions="fast-math")),
        ({"has_opencl_math": True, "narrowed_to": "float16"}, Arithmetic("float16", "opencl")),
    ],
)
def test_a_bundle_of_format_2_keeps_its_arithmetic(tmp_path, flags, arithmetic):
    folder = shutil.copytree(DATA / "format-2/bundle", tmp_path / "bundle")
    index = json.loads((folder / "bundle.json").read_text())
    index["cases"][1] |= flags
    (folder / "bundle.json").write_text(json.dumps(index))
    cases = packing.read_bundle(folder)[0].cases
    assert [case.arithmetic for case in cases] == [Arithmetic(), arithmetic]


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
