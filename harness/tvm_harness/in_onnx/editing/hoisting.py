"""Replaces an If with one of its branches."""

import onnx

from tvm_harness.in_onnx.models.graphs import all_names, rename, unused_name


def hoist_branch(graph: onnx.GraphProto, position: int, branch: str) -> None:
    """Its nodes keep their names, unless a name is also in use outside the If."""
    node = onnx.NodeProto()
    node.CopyFrom(graph.node[position])
    del graph.node[position]
    body = next(attribute.g for attribute in node.attribute if attribute.name == branch)
    outside = all_names(graph) | set(node.output)
    made = [name for inner in body.node for name in inner.output if name]
    own = [*made, *(tensor.name for tensor in body.initializer)]
    taken = outside | all_names(body)
    names = {name: unused_name(name, taken) for name in own if name in outside}
    copies = []
    for result, output in zip([value.name for value in body.output], node.output, strict=True):
        if result in made:
            made.remove(result)
            names[result] = output
        else:
            copies.append(onnx.helper.make_node("Identity", [names.get(result, result)], [output]))
    for inner in body.node:
        if not inner.name:
            # The name that earlier messages used for this node.
            inner.name = next(filter(None, inner.output))
    rename(body, names)
    graph.initializer.extend(body.initializer)
    for offset, inner in enumerate([*body.node, *copies]):
        graph.node.insert(position + offset, inner)
