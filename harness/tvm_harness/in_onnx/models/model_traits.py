"""Lists the traits of the nodes in a user's model and in ONNX's operator tests."""

from collections import defaultdict
from collections.abc import Iterator

import onnx
from onnx import helper

from tvm_harness.core.conformance import PREFIX
from tvm_harness.in_onnx.models.graphs import all_nodes, subgraphs
from tvm_harness.in_onnx.models.loading import load_model
from tvm_harness.in_onnx.models.traits import (
    InputFacts,
    attribute_value,
    exact_traits,
    unusual_traits,
)
from tvm_harness.in_onnx.reference.operator_tests import forms_of, setting_names, tests_of
from tvm_harness.in_onnx.reference.upgrading import opset_of
from tvm_harness.workers.reference import jobs


def of_model(job: jobs.ListTraits) -> dict[str, list[list[str]]]:
    found = defaultdict[str, dict[frozenset[str], None]](dict)
    for node, traits in _nodes(load_model(job.model)):
        found[node.op_type][frozenset(traits)] = None
    return {operator: list(map(sorted, sets)) for operator, sets in found.items()}


def of_tests(job: jobs.ListTestTraits) -> dict[str, list[str]]:
    found = {}
    for case in tests_of(job.operator):
        name = PREFIX + case.name.removeprefix("test_")
        for each, (model, _) in forms_of(name, case).items():
            own = (traits for node, traits in _nodes(model) if node.op_type == job.operator)
            found[each] = sorted(next(own, ()))
    return found


def _nodes(model: onnx.ModelProto) -> Iterator[tuple[onnx.NodeProto, set[str]]]:
    graph = onnx.shape_inference.infer_shapes(model).graph
    graphs = [graph, *(inner for node in all_nodes(graph) for inner in subgraphs(node))]
    values = (v for each in graphs for v in (*each.input, *each.output, *each.value_info))
    weights = {tensor.name: tensor.data_type for each in graphs for tensor in each.initializer}
    types = {value.name: value.type.tensor_type.elem_type for value in values} | weights
    # To TVM, a tensor that depends only on weights and shapes is a constant, at least after
    # folding.
    live = {value.name for value in graph.input} - weights.keys()
    for node in all_nodes(graph):
        if node.op_type not in ("Shape", "Size") and not live.isdisjoint(node.input):
            live.update(node.output)
        if onnx.defs.has(node.op_type, opset_of(model)):
            schema = onnx.defs.get_schema(node.op_type, opset_of(model))
            yield node, _traits(node, schema, types, live)


def _traits(
    node: onnx.NodeProto, schema: onnx.defs.OpSchema, types: dict[str, int], live: set[str]
) -> set[str]:
    settings, inputs = setting_names(node), []
    for position, name in enumerate(node.input):
        if name and schema.inputs:
            parameter = schema.inputs[min(position, len(schema.inputs) - 1)].name
            # If ONNX cannot infer a type, as after a custom operator, it is most often float32.
            dtype = helper.tensor_dtype_to_np_dtype(types.get(name) or onnx.TensorProto.FLOAT)
            inputs.append(
                InputFacts(position, parameter, name in settings, name not in live, dtype)
            )
    attributes = {attribute.name: attribute_value(attribute) for attribute in node.attribute}
    return {
        *unusual_traits(schema, attributes, inputs, len(node.output)),
        *exact_traits(schema, attributes, inputs),
    }
