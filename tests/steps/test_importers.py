"""A project's own importer: `from_onnx` with options, or a function."""

import json

import pytest

from tests.helpers.models import DYNAMIC, SIGMOID
from tests.helpers.triages import run_reproducer

SCRIPTED = """
from tvm.script import ir as I, relax as R

def module(model):
    @I.ir_module
    class Module:
        @R.function
        def main(x: R.Tensor((4,), "float32")):
            with R.dataflow():
                y = R.{}(x)
                R.output(y)
            return y
    return Module
"""
CONVERTING = """
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx, onnx_frontend

class Celu(onnx_frontend.OnnxOpConverter):
    @classmethod
    def _impl_v1(cls, bb, inputs, attr, params):
        x, one = inputs[0], relax.const(1.0)
        return relax.op.nn.relu(x) - relax.op.nn.relu(one - relax.op.exp(x))

stock = onnx_frontend._get_convert_map
onnx_frontend._get_convert_map = lambda: {**stock(), "Celu": Celu}

def module(model):
    return from_onnx(model)
"""
WEIGHTED = "g (float[2] x) => (float[2] y) <float[2] w = {2, 3}> { y = Mul(x, w) }"


def outcomes(project, *words):
    done = project.cli("check", *words, "--json")
    return [case["outcome"] for case in json.loads(done.stdout)["cases"]]


def test_options_reach_from_onnx_and_a_manifest_overrides_the_setting(project):
    project.misjudged("kp_shape")
    project.model("weighted", WEIGHTED)
    assert outcomes(project, "kp_shape", "--opt-level=0") == ["pass"]
    project.settings("importer = { keep_params_in_input = true }")
    assert outcomes(project, "weighted", "--opt-level=0,2,fast") == ["pass"] * 3
    assert outcomes(project, "kp_shape", "--opt-level=0") != ["pass"]
    project.write("models/kp_shape.toml", "importer = {}")
    assert outcomes(project, "kp_shape", "--opt-level=0") == ["pass"]


def test_a_function_can_add_a_converter(project):
    graph = "g (float[4] x) => (float[4] y) { y = Celu(x) }"
    project.write("mine.py", CONVERTING)
    project.model("own", graph, 'importer = "mine:module"')
    project.model("stock", graph)
    assert outcomes(project, "own", "stock", "--opt-level=0") == ["pass", "import-error"]


def test_an_edit_to_the_function_is_never_served_from_the_cache(project):
    project.model("m", SIGMOID, 'importer = "mine:module"')
    for operator, outcome in (("sigmoid", "pass"), ("tanh", "wrong-values")):
        project.write("mine.py", SCRIPTED.format(operator))
        assert outcomes(project, "m", "--opt-level=2") == [outcome]


@pytest.mark.integration
def test_triage_of_a_module_from_tvmscript_finds_the_pass_and_does_not_shrink(project):
    graph = "g (float[4] x) => (float[4] y) { a = Identity(x) y = Sigmoid(a) }"
    project.write("mine.py", SCRIPTED.format("sigmoid"))
    project.model("m", graph, 'importer = "mine:module"')
    project.settings(spoilt=["planted:wrong_at_level_three", "LegalizeOps"])
    found = json.loads(project.cli("triage", "m", "--opt-level=spoilt", "--json").stdout)
    assert found["guilty_pass"] in ("Picky", "planted:wrong_at_level_three", "sequential")
    assert "cannot be shrunk" in found["not_reduced"]
    assert run_reproducer(found["folder"]).returncode == 1


def test_the_shapes_suite_checks_the_results_of_a_module_from_tvmscript(project):
    project.suite("shapes")
    project.write("mine.py", SCRIPTED.format("sum"))
    project.model("m", SIGMOID, 'importer = "mine:module"')
    project.pytest("suites/test_shapes.py", "--opt-level=0")
    assert [case.outcome for case in project.last_run().cases] == ["wrong-shape"]


@pytest.mark.parametrize(
    ("setting", "source", "said"),
    [
        ("{ keep_params = true }", "", "did you mean 'keep_params_in_input'"),
        ('"mine:module"', "def module(model):\n    return 1 / 0", "ZeroDivisionError at line 2"),
        ('"mine:module"', "def module(model):\n    return model", "returned no IRModule"),
        ('"mine:absent"', "", "absent"),
    ],
)
def test_a_mistake_in_the_importer_is_not_blamed_on_tvm(project, setting, source, said):
    project.model("m")
    project.write("mine.py", source)
    project.settings(f"importer = {setting}")
    done = project.cli("check", "m", "--opt-level=0")
    assert done.returncode == 2
    assert said in done.stdout + done.stderr


def test_inputs_are_generated_at_the_importers_shapes(lab):
    lab.model("m", DYNAMIC, "importer = { shape_dict = { x = [2, 4], other = [1] } }")
    assert lab.run().outcome == "pass"


@pytest.mark.parametrize(
    ("option", "dims"),
    [("shape_dict = { x = [2, 4] }", ["N=5"]), ('dtype_dict = { x = "float16" }', [])],
)
def test_inputs_that_the_importers_options_rule_out_are_not_blamed_on_tvm(lab, option, dims):
    lab.model("m", DYNAMIC, f"importer = {{ {option} }}")
    result = lab.run(dim=dims)
    assert result.outcome == "bad-input"
    assert option.partition(" ")[0] in result.failure.message
