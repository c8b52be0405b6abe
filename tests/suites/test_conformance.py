"""ONNX's operator tests."""

import shutil

import pytest

from tests.helpers.models import ROOT
from tvm_harness.suites.conformance import CONFORMANCE


@pytest.fixture
def run(lab):
    def run(*names):
        models = ",".join(f"onnx.{name}" for name in names)
        return lab.run_all(models, suite="conformance", select=CONFORMANCE)

    return run


@pytest.mark.slow
def test_a_case_runs_as_given_and_with_constants(run):
    given, constant = run("reshape_one_dim", "reshape_one_dim.const")
    assert given.outcome == "import-error"
    assert constant.outcome == "pass"
    assert constant.suite == "conformance"
    assert constant.operator == "Reshape"


@pytest.mark.slow
def test_the_harnesss_limits_are_not_blamed_on_tvm(run):
    for result in run("cast_FLOAT_to_INT4", "bernoulli", "identity_sequence"):
        assert result.outcome == "unsupported"
        assert result.status == "skipped"
        assert result.failure.message.startswith("the harness cannot")


def test_other_element_types_and_a_model_with_no_kernel(run):
    results = run("cast_FLOAT_to_BFLOAT16", "add_uint8", "identity", "split_to_sequence_2.const")
    assert [result.outcome for result in results] == ["pass"] * 4


def test_a_disagreement_of_onnxruntime_is_reported(run):
    (result,) = run("averagepool_1d_dilations_same_lower")
    assert "onnxruntime disagrees with ONNX" in result.notes[0]


def test_a_sample_is_green_against_the_shipped_expectations(project):
    shutil.copytree(ROOT / "results/expectations", project.results / "expectations")
    project.suite("conformance")
    run = project.pytest(
        "suites/test_conformance.py", "--model=onnx.isinf*,onnx.abs,onnx.lstm_defaults"
    )
    assert run.ret == 0
    run.stdout.fnmatch_lines(
        ["operator *wrong answers*", "---*", "IsInf  *2  *0  *0  *2*", "LSTM *"], consecutive=True
    )
