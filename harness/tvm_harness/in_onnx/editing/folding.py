"""Replaces the constant parts of a graph with their values, and changes nothing else.

onnxruntime finds the constants, but it also fuses and reorders nodes, which would hide TVM's
defects. So only the values are taken from its graph.
"""

import tempfile
from pathlib import Path

import numpy as np
import onnx

from tvm_harness.in_onnx.editing.hoisting import hoist_branch
from tvm_harness.in_onnx.models.graphs import (
    all_nodes,
    drop_unused,
    dtype_name,
    freeze_defaults,
    keep_only,
    subgraphs,
)
from tvm_harness.in_onnx.models.saving import embed_data
from tvm_harness.in_onnx.reference.references import ReferenceRunner
from tvm_harness.in_onnx.reference.runtime import Optimisation, open_session
from tvm_harness.wire.tensors import is_packed_type

# These rename or rearrange the constants of a branch, whose tensors cannot be made outputs.
_LEFT_OUT = ("CommonSubexpressionElimination", "ConstantSharing", "TransposeOptimizer")


def fold_constants(model: onnx.ModelProto, folder: Path) -> bool:
    """Return whether anything was folded."""
    # An initializer that is also an input could be overridden, so it would not be folded.
    freeze_defaults(model)
    is_changed = _dequantise_packed(model, folder)
    while _fold(model.graph, _constants(model, folder)):
        is_changed = True
        drop_unused(model.graph)
    return is_changed


def _dequantise_packed(model: onnx.ModelProto, folder: Path) -> bool:
    """onnxruntime never folds DequantizeLinear, and TVM cannot import it for these weights."""
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    nodes = [
        node
        for node in model.graph.node
        if node.op_type == "DequantizeLinear" and weights.keys() >= set(filter(None, node.input))
        if _is_tiny(dtype_name(weights[node.input[0]].data_type))
    ]
    for node in nodes:
        operands = [weights[name] for name in dict.fromkeys(filter(None, node.input))]
        result = onnx.helper.make_empty_tensor_value_info(node.output[0])
        graph = onnx.helper.make_graph([node], "alone", [], [result], operands)
        alone = onnx.helper.make_model(
            graph, opset_imports=model.opset_import, ir_version=model.ir_version
        )
        (values,) = ReferenceRunner(alone, folder).run({})
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(np.asarray(values), result.name)
        )
    folded = {node.output[0] for node in nodes}
    keep_only(model.graph.node, lambda node: folded.isdisjoint(node.output))
    if nodes:
        drop_unused(model.graph)
    return bool(nodes)


def _is_tiny(dtype: str) -> bool:
    return is_packed_type(dtype) or dtype.startswith("float8")


def _constants(model: onnx.ModelProto, folder: Path) -> onnx.GraphProto:
    """onnxruntime's graph, in which each constant tensor is an initializer of the same name."""
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    made = {name for node in model.graph.node for name in node.output if name}
    inner = sorted(made - {value.name for value in model.graph.output})
    exposed.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, inner))
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model.onnx")
        open_session(exposed, folder, Optimisation.ORT_ENABLE_BASIC, 1, path, _LEFT_OUT)
        theirs = onnx.load(path, load_external_data=False)
        _keep_named(theirs.graph, {name for n in all_nodes(model.graph) for name in n.output})
        embed_data(theirs, path.parent)
    return theirs.graph


def _keep_named(graph: onnx.GraphProto, names: set[str]) -> None:
    keep_only(graph.initializer, lambda tensor: tensor.name in names)
    for node in graph.node:
        for inner in subgraphs(node):
            _keep_named(inner, names)


def _fold(graph: onnx.GraphProto, theirs: onnx.GraphProto) -> bool:
    values = {tensor.name: tensor for tensor in theirs.initializer}
    # Match by the attribute's name, because onnxruntime reorders attributes.
    bodies = {(*n.output, a.name): a.g for n in theirs.node for a in n.attribute if a.HasField("g")}
    count, is_changed = len(graph.node), False
    folded = {n for node in graph.node if _is_among(node, values) for n in node.output if n}
    graph.initializer.extend(tensor for name, tensor in values.items() if name in folded)
    keep_only(graph.node, lambda node: not _is_among(node, values))
    for node in graph.node:
        for attribute in node.attribute:
            if body := bodies.get((*node.output, attribute.name)):
                is_changed |= _fold(attribute.g, body)
    return _decide_an_if(graph) or is_changed or len(graph.node) < count


def _is_among(node: onnx.NodeProto, values: dict[str, onnx.TensorProto]) -> bool:
    return all(name in values for name in node.output if name)


def _decide_an_if(graph: onnx.GraphProto) -> bool:
    known, is_changed = {t.name: t for t in graph.initializer if not t.external_data}, False
    for position, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "If" and node.input[0] in known:
            is_true = onnx.numpy_helper.to_array(known[node.input[0]]).item()
            hoist_branch(graph, position, "then_branch" if is_true else "else_branch")
            is_changed = True
    return is_changed
