"""Finds which branches of its If nodes a model takes in a run."""

import itertools
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tvm_harness.wire.tensors import Value

_PREFIX = "tvm-harness/branch/"


def watch_branches(graph: onnx.GraphProto) -> list[str]:
    """Add an output to each outermost If, for `branches_taken` to read. Return the branches."""
    branches = [label for label, _ in _branches(graph)]
    flags = _watch(graph, branches, itertools.count())
    graph.output.extend(map(helper.make_empty_tensor_value_info, flags))
    return branches


def branches_taken(branches: list[str], values: dict[str, Value]) -> set[str]:
    flags = [np.asarray(value) for name, value in values.items() if name.startswith(_PREFIX)]
    return {branches[index] for each in flags for index in np.flatnonzero(each)}


def _branches(graph: onnx.GraphProto) -> Iterator[tuple[str, onnx.GraphProto]]:
    for node in graph.node:
        if node.op_type != "If":
            continue
        for attribute in node.attribute:
            yield _label(node, attribute), attribute.g
            yield from _branches(attribute.g)


def _label(node: onnx.NodeProto, attribute: onnx.AttributeProto) -> str:
    return f"the {attribute.name.replace('_', ' ')} of If {node.name or node.output[0]!r}"


def _watch(graph: onnx.GraphProto, branches: list[str], numbers: Iterator[int]) -> list[str]:
    """Give each If an extra output, with a 1 for each branch that it or a nested If took."""
    flags = []
    for node in graph.node:
        if node.op_type != "If":
            continue
        for attribute in node.attribute:
            own, total, inner = (
                f"{_PREFIX}{next(numbers)}",
                f"{_PREFIX}{next(numbers)}",
                attribute.g,
            )
            taken = np.array([each == _label(node, attribute) for each in branches], np.float32)
            nested = _watch(inner, branches, numbers)
            inner.node.append(
                helper.make_node("Constant", [], [own], value=numpy_helper.from_array(taken))
            )
            inner.node.append(helper.make_node("Sum", [own, *nested], [total]))
            inner.output.append(helper.make_tensor_value_info(total, onnx.TensorProto.FLOAT, None))
        flags.append(f"{_PREFIX}{next(numbers)}")
        node.output.append(flags[-1])
    return flags
