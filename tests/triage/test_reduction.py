"""Reducing a model to the nodes that fail."""

from pathlib import Path

import onnx
import pytest

from tests.helpers.haystack import planted
from tests.helpers.models import DATA
from tests.helpers.triages import GUILTY, assert_reproduces, triage, without_the_pass_at_fault
from tvm_harness.steps.variations import vary
from tvm_harness.triage.findings import describe
from tvm_harness.triage.subgraphs import subgraphs_of

NEEDLES = (
    *("deconv_after_conv", "matmul_of_bias_sum", "matmul_of_row_sum", "max_after_conv"),
    *("parallel_matmul_bias", "resize_antialias"),
)


@pytest.mark.parametrize("name", NEEDLES)
@pytest.mark.slow
def test_a_defect_among_200_nodes(lab, name):
    model = planted(name)
    assert len(model.graph.node) == 200
    assert len({node.op_type for node in model.graph.node}) >= 10
    lab.model("hay", model)
    found = triage(lab)
    assert found.guilty_pass == GUILTY.get(name)
    assert len(onnx.load(found.reduced_model).graph.node) <= 5
    if found.outcome == "wrong-values":
        assert found.first_wrong.tensor == "y"
    assert_reproduces(found)
    if found.guilty_pass:
        assert without_the_pass_at_fault(found).returncode == 0


def test_the_budget_ends_the_search_with_the_best_so_far(lab):
    lab.shipped("parallel_matmul_bias")
    found = triage(lab, "3", budget=1e-6)
    assert found.ran_out_of_time
    assert len(found.reduced_nodes) == 4


@pytest.mark.integration
def test_a_cut_edge_gets_a_plain_name_also_where_a_branch_reads_it(lab):
    graph = """g (float[1,1,6,6] x, bool c) => (float[1,1,3,3] y) { "/a/Neg" = Neg(x)
        y = If(c) <then_branch = t () => (float[1,1,3,3] r) <int64[4] s = {1,1,3,3}>
            { r = Resize<mode = "linear", antialias = 1>("/a/Neg", , , s) },
        else_branch = e () => (float[1,1,3,3] p)
            { p = MaxPool<kernel_shape = [2,2], strides = [2,2]>("/a/Neg") }> }"""
    lab.model("m", graph)
    found = triage(lab, "0")
    reduced = onnx.load(Path(found.folder) / "reduced.onnx").graph
    assert "a_Neg" in [value.name for value in reduced.input]
    assert_reproduces(found)


def reduced_operators(found):
    return [node.op_type for node in onnx.load(found.reduced_model).graph.node]


@pytest.mark.parametrize(
    ("name", "operators"),
    [
        ("bf16_isinf", ["IsInf"]),
        ("sequence_insert_output", ["SequenceConstruct", "SequenceInsert"]),
        ("if_big_branch", ["Resize"]),
    ],
)
@pytest.mark.integration
def test_every_type_and_the_inside_of_an_if(lab, name, operators):
    lab.odd(name)
    found = triage(lab, "0")
    assert reduced_operators(found) == operators
    assert_reproduces(found)


def test_the_inside_of_a_function(lab):
    lab.write(
        "models/m.onnxtxt",
        """<ir_version: 9, opset_import: ["" : 18, "mine" : 1]>
        g (float[1,1,8,8] x) => (float[1,1,4,4] y) { a = Tanh(x) y = mine.Half(a) }
        <domain: "mine", opset_import: ["" : 18]>
        Half (p) => (q) { s = Constant<value = int64[4] {1,1,4,4}>() n = Neg(p)
            r = Resize<mode = "linear", antialias = 1>(n, , , s) q = Abs(r) }""",
    )
    found = triage(lab, "0")
    assert found.prepare == "inline"
    assert reduced_operators(found) == ["Resize"]


@pytest.mark.integration
def test_an_if_that_is_needed_is_emptied(lab):
    graph = """g (float[4] x, bool c) => (float[4] y) { y = If(c) <
        then_branch = t () => (float[4] p) { a = Neg(x) b = Exp(a) p = Add(b, x) },
        else_branch = e () => (float[4] q) { d = Abs(x) q = Tanh(d) }> }"""
    lab.model("m", graph)
    lab.settings(mine="refusing_an_if")
    (choice,) = onnx.load(triage(lab, "mine").reduced_model).graph.node
    assert [n.op_type for a in choice.attribute for n in a.g.node] == ["Identity", "Identity"]


@pytest.mark.slow
def test_the_node_that_lost_a_shape_is_named_and_no_node_can_go(lab):
    found = triage(lab, "0", models=DATA / "exports/bert_dynamo.onnx")
    assert found.lost_shape.node[:5] == "Range"
    assert found.lost_shape.shapeless_at[:3] == "Add"
    assert "shape lost   Range" in describe(found)
    session, (case,) = lab.open(found.reduced_model)
    with subgraphs_of(session, whole := vary(session, case)) as subgraphs:
        every = range(len(subgraphs.graph.nodes))
        parts = (
            subgraphs.part([n for n in every if n != gone], (), found.failure) for gone in every
        )
        assert not any(part and part.fails_like(whole) for part in parts)


def test_a_cut_edge_keeps_its_sizes_and_their_relations(lab):
    graph = """g (float[N,M] x) => (float[?,?] y, float[?,?] z, float[?,?] t) {
        s = Shape(x) a = Neg(x) same = Reshape(a, s) twice = Concat<axis = 0>(same, x)
        y = Add(same, a) z = Concat<axis = 0>(twice, a) t = Abs(twice) }"""
    lab.model("m", graph)
    session, (case,) = lab.open(dim=["N=3,M=5"])
    with subgraphs_of(session, vary(session, case)) as subgraphs:

        def shapes(*keep):
            return subgraphs.part(keep).model.bound.shapes

        assert shapes(4) == {"same": ("N", "M"), "a": ("N", "M")}
        assert shapes(6) == {"twice": ("n0", "M")}
        assert shapes(5) == {"twice": (6, "M"), "a": (3, "M")}
        assert shapes(2) == {"a": (3, 5)}
