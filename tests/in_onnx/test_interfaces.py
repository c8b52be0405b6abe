"""The limits that the loaders check refuse all that would leave a tensor, and nothing else."""

import numpy as np
import onnx
import pytest

from tests.helpers.models import parse
from tvm_harness.in_onnx.symbolic.interface import describe_interface
from tvm_harness.wire import tensors
from tvm_harness.wire.build_spec import BoundModel
from tvm_harness.workers.reference.jobs import DescribeInterface

CONSTANTS = """<int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[2] rows = {-1, 6},
    int64[2] square = {2, 2}, float[4,3] t = {0,0,0,0,0,0,0,0,0,0,0,0}>"""


@pytest.fixture
def interface(tmp_path):
    def describe(inputs, nodes):
        onnx.save(
            parse(f"g ({inputs}) => (float y) {CONSTANTS} {{ {nodes} }}"), tmp_path / "m.onnx"
        )
        tensors.write(tmp_path / "y", [np.zeros(1, "float32")])
        return describe_interface(
            DescribeInterface(BoundModel(tmp_path / "m.onnx", {}), tmp_path / "y")
        )

    return describe


@pytest.mark.parametrize(
    ("nodes", "tables"),
    [
        ("r = Transpose(i) c = Cast<to=6>(r) y = Gather(t, c)", [(4, None)]),
        ("y = GatherElements<axis=1>(t, i)", [(3, None)]),
        ("y = GatherND(t, i)", [(4, 0), (3, 1)]),
        ("c = Gather<axis=1>(i, zero) y = Gather(t, c)", []),
        ("c = Min(i, one) y = Gather(t, c)", []),
        ("unused = Gather(t, i) y = Cast<to=1>(i)", []),
    ],
)
def test_an_input_is_limited_only_if_all_its_values_index_a_table(interface, nodes, tables):
    (described,) = interface("int64[n,2] i", nodes).inputs
    assert [(table.rows[0].factor, table.column) for table in described.tables] == tables


@pytest.mark.parametrize(
    ("nodes", "texts"),
    [
        ("r = Range(zero, n, one) p = Add(r, n) y = Gather(t, p)", ["2*n must be at most 4"]),
        ("r = Range(zero, n, one) b = Sub(n, r) p = Add(r, b) y = Gather(t, p)", []),
        ("r = Range(zero, n, one) y = Gather(x, r)", []),
        ("y = Gather(x, one)", ["n must be at least 2"]),
        ("y = Slice(t, first, s)", ["n must be at most 4"]),
        ("y = Reshape(x, rows)", ["n must be a multiple of 6 for Reshape 'y'"]),
        ("y = Reshape(x, square)", ["n must equal 4"]),
    ],
)
def test_the_sizes_that_a_graph_takes(interface, nodes, texts):
    found = interface("float[n] x", f"s = Shape(x) n = Gather(s, zero) {nodes}")
    assert list({each.text.split(",")[0] for each in found.conditions}) == texts


def test_an_image_must_be_large_enough_for_every_window(interface):
    nodes = """a = MaxPool<kernel_shape=[2,2], strides=[2,1]>(x) r = Relu(a)
        y = Conv<dilations=[1,2], pads=[0,1,0,0]>(r, k)"""
    found = interface("float[1,1,h,w] x, float[1,1,3,3] k", nodes)
    texts = [each.text.split(",")[0] for each in found.conditions]
    assert texts == ["h must be at least 6", "w must be at least 5"]


def test_a_size_that_is_named_as_a_sum_must_be_that_sum(interface):
    found = interface(
        'float[a] x, float[b] z, float["a + b"] w', "c = Concat<axis=0>(x, z) y = Add(c, w)"
    )
    assert {each.text for each in found.conditions} == {"a size of w must be a + b"}


@pytest.mark.parametrize(("nodes", "depends"), [("y = NonZero(x)", True), ("y = Neg(x)", False)])
def test_sizes_that_depend_on_values(interface, nodes, depends):
    assert interface("float[n] x", nodes).sizes_depend_on_values is depends
