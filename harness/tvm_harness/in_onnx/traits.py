"""Describes a node by what can decide whether it meets a defect: its types and its settings."""

from collections import defaultdict
from collections.abc import Iterator

import onnx
from onnx import AttributeProto, helper

from tvm_harness.core.conformance import PREFIX
from tvm_harness.in_onnx.graphs import all_nodes, dtype_name, subgraphs
from tvm_harness.in_onnx.loading import load_model
from tvm_harness.in_onnx.operator_tests import forms_of, setting_names, tests_of
from tvm_harness.in_onnx.upgrading import opset_of
from tvm_harness.workers.reference import jobs

# Any value of these is like any other.
_PLACES = ("axis", "group", "hidden_size", "num_outputs", "num_heads", "block_size")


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
    # What follows from weights and shapes alone is a constant to TVM, at the latest once folded.
    live = {value.name for value in graph.input} - weights.keys()
    for node in all_nodes(graph):
        if node.op_type not in ("Shape", "Size") and not live.isdisjoint(node.input):
            live.update(node.output)
        if onnx.defs.has(node.op_type, opset_of(model)):
            yield (
                node,
                set(
                    _traits(node, onnx.defs.get_schema(node.op_type, opset_of(model)), types, live)
                ),
            )


def _traits(
    node: onnx.NodeProto, schema: onnx.defs.OpSchema, types: dict[str, int], live: set[str]
) -> Iterator[str]:
    settings = setting_names(node)
    for side, names in (("input", node.input), ("output", node.output)):
        for place, name in ((place, name) for place, name in enumerate(names) if name):
            yield f"{side} {place}"
            if name in settings:
                yield from [f"input {place} is no constant"] * (name in live)
            elif place == 0:
                # A type that ONNX cannot infer, as after another domain's node, is most often this.
                dtype = dtype_name(types.get(name) or onnx.TensorProto.FLOAT)
                yield f"{side} is {dtype}"
                yield from [f"{side} is float32"] * (dtype in ("float16", "bfloat16", "float64"))
    given = {attribute.name: attribute for attribute in node.attribute}
    for name, formal in schema.attributes.items():
        attribute = given.get(name, formal.default_value)
        value = helper.get_attribute_value(attribute) if attribute.type else None
        usual = (
            helper.get_attribute_value(formal.default_value) if formal.default_value.type else None
        )
        if attribute.type == AttributeProto.STRING or (
            value != usual and attribute.type == AttributeProto.INT and name not in _PLACES
        ):
            yield f"{name} is {value!r}"
        elif value != usual:
            yield f"{name} is given"
