"""Walks over an ONNX graph, and makes small changes to one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import onnx

from tvm_harness.compare.rules import UnorderedGroup
from tvm_harness.wire.tensors import Value


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for inner in subgraphs(node):
            yield from all_nodes(inner)


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    single = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    return single + [graph for attribute in node.attribute for graph in attribute.graphs]


def label_of(node: onnx.NodeProto) -> str:
    return f"{node.op_type} {node.name or next(filter(None, node.output), '')!r}"


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}


def reads(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, including the outer tensors that its subgraphs read."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = {value.name for value in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in reads(inner)]
        names += [name for name in (*used, *(o.name for o in graph.output)) if name not in own]
    return names


def rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    """Rename these tensors wherever they are produced or read, including in subgraphs."""
    for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
        value.name = names.get(value.name, value.name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for inner in subgraphs(node):
            rename(inner, names)


def all_names(graph: onnx.GraphProto) -> set[str]:
    names = {value.name for value in (*graph.input, *graph.initializer)}
    for node in graph.node:
        names.update(node.output, *map(all_names, subgraphs(node)))
    return names


def unused_name(name: str, taken: set[str]) -> str:
    """The new name is added to `taken`."""
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def keep_only(field: Any, should_keep: Callable[[Any], bool]) -> None:
    """Filter a repeated protobuf field in place, without copying the items that stay."""
    for position in reversed([at for at, item in enumerate(field) if not should_keep(item)]):
        del field[position]


def drop_unused(graph: onnx.GraphProto) -> None:
    """Remove the nodes and weights that no output depends on."""
    needed = {value.name for value in graph.output}
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            for inner in subgraphs(node):
                drop_unused(inner)
            needed.update(reads(node))
    keep_only(graph.node, lambda node: not needed.isdisjoint(node.output))
    keep_only(graph.initializer, lambda tensor: tensor.name in needed)


def all_tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for inner in subgraphs(node):
            yield from all_tensors(inner)


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """The inputs, excluding the initializers that older exporters list among them."""
    constants = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in constants]


def freeze_defaults(model: onnx.ModelProto) -> None:
    """Make each input that has an initializer a constant, which nothing can override."""
    fed = {value.name for value in fed_inputs(model.graph)}
    keep_only(model.graph.input, lambda value: value.name in fed)
    model.ir_version = max(model.ir_version, 4)


def feeds_of(graph: onnx.GraphProto, inputs: Sequence[Value]) -> dict[str, Value]:
    return dict(zip((value.name for value in fed_inputs(graph)), inputs, strict=True))


def dtype_name(element: int) -> str:
    known = element in onnx.helper.get_all_tensor_dtypes()
    return str(onnx.helper.tensor_dtype_to_np_dtype(element).name) if known else "float32"


def set_input_shapes(graph: onnx.GraphProto, shapes: Mapping[str, Sequence[int | str]]) -> None:
    for value in graph.input:
        if value.name in shapes:
            element = value.type.tensor_type.elem_type
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, shapes[value.name]))


def declare(model: onnx.ModelProto, shapes: Mapping[str, Sequence[int | str]]) -> None:
    """Give the inputs these shapes, and forget those that were inferred from the old ones."""
    set_input_shapes(model.graph, shapes)
    del model.graph.value_info[:]
    for value in model.graph.output:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")


def expose_top_k(model: onnx.ModelProto, groups: Sequence[UnorderedGroup]) -> dict[str, int]:
    """Make each TopK's input an output. It is needed to tell which ties are real."""
    axes = {}
    for group in groups:
        if group.kind != "top-k":
            continue
        for node in model.graph.node:
            if node.op_type == "TopK" and set(group.outputs) <= set(node.output):
                ranked = f"{node.output[0]}/ranked"
                model.graph.node.append(onnx.helper.make_node("Identity", node.input[:1], [ranked]))
                model.graph.output.append(onnx.helper.make_empty_tensor_value_info(ranked))
                axis = next((a.i for a in node.attribute if a.name == "axis"), -1)
                axes[group.outputs[0]] = axis
                break
    return axes
