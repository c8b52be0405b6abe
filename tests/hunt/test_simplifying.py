"""Each kind of simplification is offered, and gives the graph that its name promises."""

import numpy as np
import pytest

from tests.helpers.models import parse
from tvm_harness.hunt.generator.evaluating import evaluate
from tvm_harness.hunt.generator.graph_spec import graph_spec_of
from tvm_harness.hunt.generator.simplifying import changes_of

SUMMED = """g (float[2,3,4] x) => (float[2,1,1] y) <int64[2] a = {1,-1}> { y = ReduceSum(x, a) }"""


def simplified(text, name, **feeds):
    whole = graph_spec_of(parse(text), feeds)
    (spec,) = (each.spec for each in changes_of(whole, evaluate(whole)) if each.name == name)
    evaluate(spec := spec.pruned())
    return spec


def ones(*shape):
    return np.ones(shape, "float32")


def test_one_symbolic_size_is_fixed():
    text = "g (float[N,M] x) => (float[N,M] y) { y = Abs(x) }"
    assert simplified(text, "x fixed at 0", x=ones(2, 3)).symbols == {"x": {1: "M"}}


@pytest.mark.parametrize(
    ("name", "values"),
    [("x not negative", np.int64([2, 5])), ("int32 for int64", np.int32([-3, 5]))],
)
def test_integers_become_plainer(name, values):
    spec = simplified("g (int64[2] x) => (int64[2] y) { y = Abs(x) }", name, x=np.int64([-3, 5]))
    np.testing.assert_array_equal(spec.leaves["x"], values, strict=True)


@pytest.mark.parametrize(
    ("name", "inputs"), [("y: no z", ("x", "x")), ("y: x once", ("x", "x_1", "z"))]
)
def test_an_operand_is_dropped_or_made_distinct(name, inputs):
    text = "g (float[2] x, float[2] z) => (float[2] y) { y = Sum(x, x, z) }"
    assert simplified(text, name, x=ones(2), z=ones(2)).calls[0].inputs == inputs


@pytest.mark.parametrize(
    ("name", "axes"),
    [("y: a from the start", [1, 2]), ("y: a without 1", [-1]), ("without axis 0 of 3", [0, 1])],
)
def test_constant_axes_are_renumbered(name, axes):
    assert simplified(SUMMED, name, x=ones(2, 3, 4)).leaves["a"].tolist() == axes


def test_a_permutation_loses_the_axis_that_is_removed():
    text = "g (float[2,3,4] x) => (float[4,2,3] y) { y = Transpose<perm=[2,0,1]>(x) }"
    spec = simplified(text, "without axis 1 of 3", x=ones(2, 3, 4))
    assert spec.calls[0].attributes == {"perm": [1, 0]}
