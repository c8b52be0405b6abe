"""`tvm-harness doctor`."""

import json
import subprocess
import sys

import pytest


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
    wanted = ["apache-tvm==0.27.*", "apache-tvm-ffi==0.1.16", "onnx"]
    subprocess.run(["broken/bin/python", "-m", "pip", "install", "-q", *wanted], check=True)
    answer = project.cli("doctor", "--tvm-python=broken/bin/python")
    assert answer.returncode == 1
    assert "pip install apache-tvm-ffi==0.1.14.post1" in answer.stdout
