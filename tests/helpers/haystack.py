"""Plants a small model in the middle of a valid graph of 200 nodes."""

import itertools

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.helpers.models import CASES

NODES = 200
WIDTH = 16


class _Graph:
    def __init__(self):
        self.random = np.random.default_rng(7)
        self.nodes, self.constants = [], []
        self.numbers = itertools.count()

    def constant(self, value, dtype=np.float32):
        self.constants.append(
            numpy_helper.from_array(np.asarray(value, dtype), f"k{next(self.numbers)}")
        )
        return self.constants[-1].name

    def weights(self, *shape):
        return self.constant(self.random.standard_normal(shape) / np.sqrt(shape[0]))

    def add(self, op, *inputs, **attributes):
        self.nodes.append(helper.make_node(op, inputs, [f"t{next(self.numbers)}"], **attributes))
        return self.nodes[-1].output[0]

    def blocks(self, x, until):
        """Residual blocks of two branches, which keep the input's influence alive."""
        while len(self.nodes) + 10 <= until:
            left = self.add("Tanh", self.add("MatMul", x, self.weights(WIDTH, WIDTH)))
            right = self.add("Sub", self.add("Sigmoid", x), self.add("Relu", self.add("Neg", x)))
            both = self.add("Div", self.add("Mul", left, right), self.constant(4))
            x = self.add("Add", x, self.add("Sin", both))
        while len(self.nodes) < until:
            x = self.add("Neg", x)
        return x


def planted(name):
    needle = onnx.parser.parse_model((CASES / f"{name}.onnxtxt").read_text())
    graph = _Graph()
    x = graph.blocks("hay", 90)
    for value in needle.graph.input:
        shape = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        flat = graph.add("MatMul", x, graph.weights(WIDTH, int(np.prod(shape))))
        graph.add("Reshape", graph.add("Tanh", flat), graph.constant(shape, np.int64))
        graph.nodes[-1].output[0] = value.name
    graph.nodes += needle.graph.node
    graph.constants += needle.graph.initializer
    for value in needle.graph.output:
        size = int(np.prod([dim.dim_value for dim in value.type.tensor_type.shape.dim]))
        flat = graph.add("Reshape", value.name, graph.constant([1, size], np.int64))
        x = graph.add(
            "Add", x, graph.add("Tanh", graph.add("MatMul", flat, graph.weights(size, WIDTH)))
        )
    y = graph.blocks(x, NODES)
    hay, out = (
        helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [1, WIDTH]) for n in ("hay", y)
    )
    made = helper.make_graph(graph.nodes, name, [hay], [out], graph.constants)
    model = helper.make_model(made, ir_version=10, opset_imports=needle.opset_import)
    onnx.checker.check_model(model, full_check=True)
    return model


def with_needles():
    """100 nodes. The passes of slow_passes.py each slow down one of its three named nodes."""
    graph = _Graph()

    def needle(name, op, *inputs):
        result = graph.add(op, *inputs)
        graph.nodes[-1].name = name
        return result

    x = graph.blocks("hay", 24)
    wide = needle("needle_product", "MatMul", x, graph.weights(WIDTH, 24))
    x = graph.blocks(graph.add("MatMul", wide, graph.weights(24, WIDTH)), 50)
    x = graph.blocks(needle("needle_erf", "Erf", x), 75)
    y = graph.blocks(graph.add("Add", x, needle("needle_softmax", "Softmax", x)), 100)
    hay, out = (
        helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [32, WIDTH]) for n in ("hay", y)
    )
    made = helper.make_graph(graph.nodes, "needles", [hay], [out], graph.constants)
    return helper.make_model(made, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
