"""Small changes that simplify a model where cutting cannot. See `Edit`."""

from collections.abc import Iterator

import onnx

from tvm_harness.core.graph import Edit, Graph
from tvm_harness.in_onnx.editing.hoisting import hoist_branch
from tvm_harness.in_onnx.models.graphs import all_names, drop_unused, reads, rename, unused_name

_BRANCHES = ("else_branch", "then_branch")


def list_edits(proto: onnx.GraphProto, graph: Graph, conditions: dict[str, bool]) -> list[Edit]:
    """The edits that remove the most come first. `conditions` has each If's condition, by name."""
    ifs = [(place, node) for place, node in enumerate(proto.node) if node.op_type == "If"]
    edits = [Edit("taken", p, _BRANCHES[conditions[node.input[0]]]) for p, node in ifs]
    edits += [Edit("untaken", p, _BRANCHES[not conditions[node.input[0]]]) for p, node in ifs]
    for place, node in enumerate(graph.nodes):
        result = graph.tensors.get(node.outputs[0])
        if result and len(node.outputs) == 1 and node.outputs[0] not in graph.outputs:
            alike = (
                name for name in dict.fromkeys(node.inputs) if graph.tensors.get(name) == result
            )
            edits += [Edit("bypass", place, source=name) for name in alike]
    return edits + [edit for place, node in ifs for edit in _inner_edits(place, node)]


def _inner_edits(place: int, node: onnx.NodeProto) -> Iterator[Edit]:
    for attribute in node.attribute:
        made = {name for inner in attribute.g.node for name in inner.output}
        results = {value.name for value in attribute.g.output}
        for position, inner in enumerate(attribute.g.node):
            if inner.op_type == "Identity" and inner.output[0] in results:
                continue
            if made.isdisjoint(reads(inner)):
                yield Edit("move out", place, attribute.name, position)
            if len(inner.output) == 1 and inner.input:
                yield Edit("bypass", place, attribute.name, position, inner.input[0])


def apply_edit(graph: onnx.GraphProto, edit: Edit) -> None:
    if edit.kind in ("taken", "untaken"):
        hoist_branch(graph, edit.node, edit.branch)
    elif not edit.branch:
        _bypass(graph, edit.node, edit.source)
    else:
        body = next(a.g for a in graph.node[edit.node].attribute if a.name == edit.branch)
        if edit.kind == "bypass":
            _bypass(body, edit.inner, edit.source)
        else:
            _move_out(graph, edit.node, body, edit.inner)
    drop_unused(graph)


def _bypass(graph: onnx.GraphProto, position: int, source: str) -> None:
    result = graph.node[position].output[0]
    del graph.node[position]
    if any(value.name == result for value in graph.output):
        graph.node.insert(position, onnx.helper.make_node("Identity", [source], [result]))
    else:
        rename(graph, {result: source})


def _move_out(graph: onnx.GraphProto, place: int, body: onnx.GraphProto, position: int) -> None:
    node, taken = onnx.NodeProto(), all_names(graph)
    node.CopyFrom(body.node[position])
    node.name = node.name or next(filter(None, node.output))
    for weight in body.initializer:
        if weight.name not in node.input:
            continue
        outer = graph.initializer.add()
        outer.CopyFrom(weight)
        outer.name = unused_name(weight.name, taken)
        node.input[:] = [outer.name if name == weight.name else name for name in node.input]
    del body.node[position]
    for index, name in enumerate(node.output):
        if not name:
            continue
        node.output[index] = unused_name(name, taken)
        body.node.insert(position, onnx.helper.make_node("Identity", [node.output[index]], [name]))
        _bypass(body, position, node.output[index])
    graph.node.insert(place, node)
