"""Hunts that are aimed at an operator, a pass or a model."""

import json

import onnx
import pytest

from tests.helpers.checkouts import converting
from tests.helpers.tools import needs_nvcc
from tvm_harness.hunt import search
from tvm_harness.wire.backends import CPU


def hunt(project, *options):
    done = project.cli("hunt", "--seed=1", "--jobs=2", "--json", *options)
    assert done.stdout.startswith("{"), done.stderr
    return done.returncode, json.loads(done.stdout)


def nodes_of(project, operator):
    models = [onnx.load(path) for path in project.root.glob("graphs/*.onnx")]
    return [[(m, node) for node in m.graph.node if node.op_type == operator] for m in models]


@pytest.mark.integration
def test_every_graph_has_the_operator_in_some_form(project):
    hunt(project, "--operator=CumSum", "--graphs=24", "--opt-level=0", "--keep-graphs=graphs")
    graphs = nodes_of(project, "CumSum")
    assert len(graphs) == 24
    assert all(graphs)
    found = [each for graph in graphs for each in graph]
    assert len({str(node.attribute) for _, node in found}) >= 4
    assert len({model.opset_import[0].version for model, _ in found}) >= 3
    assert len({model.graph.input[0].type.tensor_type.elem_type for model, _ in found}) >= 3


@pytest.mark.slow
def test_a_fault_in_a_given_model_is_found_although_its_operator_has_a_known_defect(
    project, checkout
):
    graph = "g (float[2,3] x) => (float[2,3] y) { y = Elu<alpha = 1.0>(x) }"
    project.model("elu", graph)
    options = ("elu", "--graphs=30", "--opt-level=0")
    hunt(project, "--operator=Elu", *options[1:], "--update-expectations")
    assert "Elu-import-error" in (project.results / "defects.toml").read_text()
    checkout.append(converting("Elu", "y + y if attr.get('alpha', 1) != 1 else y"))
    code, found = hunt(project, *options, checkout.option)
    assert code == 1
    new = [(d["operators"], d["outcome"]) for d in found["defects"] if not d["known"]]
    assert (["Elu"], "wrong-values") in new


def test_a_pass_that_no_level_has_is_added_and_given_work(project):
    _, found = hunt(project, "--pass=FuseTransposeMatmul", "--graphs=6", "--opt-level=0")
    assert found["hunts"][0]["passes"]["FuseTransposeMatmul"] >= 2


@needs_nvcc
@pytest.mark.integration
def test_a_hunt_can_aim_at_a_pass_of_fast_on_cuda(project):
    options = ("--pass=CombineProducts", "--graphs=4", "--opt-level=fast", "--device=emulated-cuda")
    _, found = hunt(project, *options)
    assert "hunts" in found, found
    assert found["hunts"][0]["passes"]["CombineProducts"] >= 2


def test_a_hunt_at_fast_makes_graphs_for_the_passes_of_its_own_target(project, monkeypatch):
    aims = set()
    generated_by = search.generated_by

    def noting_the_aim(checker, job):
        aims.add(job.pass_name)
        return generated_by(checker, job)

    monkeypatch.setattr(search, "generated_by", noting_the_aim)
    monkeypatch.setattr(search.GraphSearch, "check", lambda *_: [])
    hunt(project, "--graphs=20", "--opt-level=2")
    assert aims == {None}
    hunt(project, "--graphs=20", "--opt-level=fast")
    assert {None} < aims <= {None, *CPU.own_passes}


@needs_nvcc
@pytest.mark.integration
def test_the_graph_of_an_overrun_is_saved(project, monkeypatch):
    monkeypatch.setattr("tvm_harness.hunt.search._FROM_NAMED_MODELS", 1)
    project.shipped("gemv_writes_past_end")
    options = ("--graphs=4", "--opt-level=0", "--device=emulated-cuda")
    _, found = hunt(project, "gemv_writes_past_end", *options)
    warning = next(each for each in found["hunts"][0]["warnings"] if "overrun" in each)
    again = project.cli("check", warning.rpartition("the graph is ")[2], *options[1:])
    assert "overrun in kernel matmul_kernel" in again.stdout


def test_a_hunt_whose_pass_never_acts_is_not_green(project):
    project.settings(idle=["LegalizeOps", "FoldBatchnormToConv2D"])
    options = ("--pass=FoldBatchnormToConv2D", "--graphs=2", "--opt-level=idle", "--compile-only")
    code, found = hunt(project, *options)
    assert code == 1
    assert "FoldBatchnormToConv2D changed none of 2 graphs" in str(found["unchecked"])


@pytest.mark.parametrize(
    ("option", "said"),
    [("--operator=Ellu", "did you mean 'Elu'"), ("--pass=FuseOp", "did you mean 'FuseOps'")],
)
def test_a_misspelt_aim_is_refused(project, option, said):
    done = project.cli("hunt", option, "--graphs=1")
    assert done.returncode == 2
    assert said in done.stderr


def test_a_model_that_cannot_be_used_is_named(project):
    project.model("relu")
    done = project.cli("hunt", "relu", "--operator=Elu", "--graphs=1", "--opt-level=0")
    assert "Warning: relu has no subgraph with Elu" in done.stdout
