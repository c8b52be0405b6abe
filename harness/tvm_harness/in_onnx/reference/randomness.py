"""Finds the outputs whose values are random."""

import re
from collections.abc import Mapping

import numpy as np
import onnx

from tvm_harness.in_onnx.models.graphs import all_nodes, reads, subgraphs
from tvm_harness.wire.tensors import Value

RANDOM_OPERATORS = re.compile(r"Random\w+|Bernoulli|Multinomial")


def random_outputs(model: onnx.ModelProto, feeds: Mapping[str, Value]) -> set[str]:
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer if not tensor.dims}
    for node in all_nodes(graph):
        if node.op_type == "Constant" and node.attribute:
            constants[node.output[0]] = node.attribute[0].t

    def is_surely_zero(name: str) -> bool:
        if name in constants and constants[name].data_type:
            return not onnx.numpy_helper.to_array(constants[name]).any()
        return name in feeds and not np.any(np.asarray(feeds[name]))

    def is_random_node(node: onnx.NodeProto) -> bool:
        if node.op_type == "Dropout":
            ratio, training = [*node.input, "", ""][1:3]
            return bool(training) and not is_surely_zero(training) and not is_surely_zero(ratio)
        inner = (each for subgraph in subgraphs(node) for each in subgraph.node)
        is_random = RANDOM_OPERATORS.fullmatch(node.op_type) or node.op_type in functions
        return bool(is_random) or any(map(is_random_node, inner))

    functions: set[str] = set()
    while more := {f.name for f in model.functions if any(map(is_random_node, f.node))} - functions:
        functions |= more
    random: set[str] = set()
    for node in graph.node:
        is_fed = node.op_type not in ("Shape", "Size") and not random.isdisjoint(reads(node))
        if is_fed or is_random_node(node):
            random.update(node.output)
    return random & {value.name for value in graph.output}
