"""`tvm-harness check`: exit codes, JSON and advice."""

import json
import shlex
import subprocess
import sys

import pytest


def test_exit_codes_and_json(project):
    good = project.model("good")
    passed = project.cli("check", good, "--opt-level=0", "--json")
    assert passed.returncode == 0
    assert json.loads(passed.stdout)["cases"][0]["outcome"] == "pass"
    mixed = project.cli("check", project.write("empty.onnx", b""), good, "--opt-level=0", "--json")
    outcomes = [case["outcome"] for case in json.loads(mixed.stdout)["cases"]]
    assert mixed.returncode == 2
    assert outcomes == ["bad-input", "pass"]
    missing = project.cli("check", "nowhere.onnx", "--json")
    assert missing.returncode == 2
    assert "nowhere.onnx" in json.loads(missing.stdout)["error"]
    assert "Traceback" not in missing.stderr


def test_a_python_without_tvm_is_named(project):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    answer = project.cli("check", project.model("relu"), "--tvm-python=bare/bin/python")
    assert answer.returncode == 3
    assert "bare/bin/python cannot import TVM, onnx and numpy: ModuleNotFound" in answer.stderr


def test_the_line_that_repeats_a_timing_times_it_again(project):
    first = project.cli("check", project.model("relu"), "--latency", "--opt-level=0", "--json")
    program, *words = shlex.split(json.loads(first.stdout)["cases"][0]["repeat"])
    (again,) = json.loads(project.cli(*words, "--json").stdout)["cases"]
    assert program == "tvm-harness"
    assert first.returncode == 0
    assert again["measurement"]["verdict"] == "no-baseline"


def test_check_names_all_the_doubtful_operators_at_once(project):
    graph = """g (float[4] x) => (bool[4] y, float[4] z, float[4] w)
        { y = IsInf<detect_negative = 0>(x) z = Celu(x) w = Neg(x) }"""
    answer = project.cli("check", project.model("m", graph), "--opt-level=0", "--json")
    advice = json.loads(answer.stdout)["operators"]["m"]
    assert advice["unsupported"] == ["Celu"]
    assert advice["known_wrong"] == {"IsInf": ["onnx.isinf_positive"]}


@pytest.mark.parametrize(("version", "code"), [("0.25.0", 3), ("0.28.dev0", 0)])
@pytest.mark.integration
def test_a_release_that_is_not_supported_is_named(project, version, code):
    pretend = f"import tvm; tvm.__version__ = {version!r}; import runpy, sys; sys.argv.pop(0); "
    pretend += "runpy.run_path(sys.argv[0], run_name='__main__')"
    script = f'#!/bin/sh\nexec {sys.executable} -c "{pretend}" "$@"\n'
    project.write("python", script).chmod(0o755)
    project.model("relu")
    answer = project.cli("check", "relu", "--opt-level=0", "--tvm-python=./python")
    said = " ".join((answer.stdout + answer.stderr).split())
    assert answer.returncode == code
    assert f"supports TVM 0.26 to 0.27, and this is {version}" in said
    assert "apache-tvm-ffi" not in said


def test_only_the_defects_that_a_models_nodes_can_trigger_are_listed(project):
    resize = """g (float[1,1,8,8] x) => (float[1,1,4,4] y) <int64[4] s = {1,1,4,4}>
        { c = Cast<to = 1>(x) y = Resize<mode = "linear", antialias = ANTIALIAS>(c, , , s) }"""
    project.model("plain", resize.replace("ANTIALIAS", "0"))
    project.model("smooth", resize.replace("ANTIALIAS", "1"))
    said = project.cli("check", "*", "--opt-level=0").stdout
    listed = said.partition("\n\n")[0].splitlines()
    assert listed[0] == "Operators of smooth"
    assert len(listed) == 2
    assert "Operators of plain" not in said
    assert "linear_antialias" in listed[1]
