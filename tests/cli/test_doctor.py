"""`tvm-harness doctor`."""

import json
import subprocess
import sys

import pytest

TENSOR_SCALARS = """
import numpy, tvm

class Scalar(numpy.int64):
    def __dlpack__(self, **options):
        return numpy.asarray(int(self)).__dlpack__(**options)

numpy.int64 = Scalar
"""


@pytest.mark.integration
def test_doctor(project):
    answer = project.cli("doctor", "--json")
    works = {each["what"]: each["works"] for each in json.loads(answer.stdout)["abilities"]}
    assert answer.returncode == 0
    assert works["run on llvm here"]
    assert not works["compile for vulkan"]


@pytest.mark.slow
def test_doctor_detects_the_broken_ffi_pairing(project):
    subprocess.run([sys.executable, "-m", "venv", "broken"], check=True)
    wanted = ["apache-tvm==0.27.*", "apache-tvm-ffi==0.1.16", "onnx", "numpy<2.6"]
    subprocess.run(["broken/bin/python", "-m", "pip", "install", "-q", *wanted], check=True)
    answer = project.cli("doctor", "--tvm-python=broken/bin/python")
    assert answer.returncode == 1
    assert "pip install apache-tvm-ffi==0.1.14.post1" in answer.stdout


@pytest.mark.integration
def test_a_numpy_that_breaks_tvm_is_refused_and_no_model_is_blamed(project):
    """As in numpy 2.6, its integers offer themselves as tensors."""
    hook = project.write("hooks/sitecustomize.py", TENSOR_SCALARS)
    script = f'#!/bin/sh\nPYTHONPATH={hook.parent} exec {sys.executable} "$@"\n'
    (python := project.write("python", script)).chmod(0o755)
    answer = project.cli("check", project.model("relu"), f"--tvm-python={python}")
    assert answer.returncode == 3
    assert "pip install 'numpy<2.6'" in answer.stderr
