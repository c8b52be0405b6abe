"""Makes a graph compute in float32 wherever it uses a narrower float.

onnxruntime performs some float16 roundings and skips others. With none left, noise can simulate all
of them.
"""

import onnx
from onnx import TensorProto, helper

from tvm_harness.in_onnx.models.graphs import subgraphs
from tvm_harness.wire.tensors import Value

_NARROW_TYPES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "precision")


def widen_graph(graph: onnx.GraphProto) -> None:
    nodes = []
    for tensor in graph.initializer:
        if tensor.data_type not in _NARROW_TYPES:
            continue
        for value in [value for value in graph.input if value.name == tensor.name]:
            graph.input.remove(value)
        nodes.append(_widening(tensor.name))
        tensor.name = nodes[-1].input[0]
    for value in (*graph.input, *graph.output, *graph.value_info):
        held = value.type
        while (kind := held.WhichOneof("value")) in ("sequence_type", "optional_type"):
            held = getattr(held, kind).elem_type
        if held.tensor_type.elem_type in _NARROW_TYPES:
            held.tensor_type.elem_type = TensorProto.FLOAT
    for node in graph.node:
        nodes.append(node)
        for attribute in node.attribute:
            if attribute.name in _TYPE_ATTRIBUTES and attribute.i in _NARROW_TYPES:
                attribute.i = TensorProto.FLOAT
            elif attribute.t.data_type in _NARROW_TYPES:
                nodes.append(_widening(node.output[0]))
                node.output[0] = nodes[-1].input[0]
        for inner in subgraphs(node):
            widen_graph(inner)
    del graph.node[:]
    graph.node.extend(nodes)


def widen_value(value: Value) -> Value:
    if isinstance(value, list):
        return [widen_value(item) for item in value]
    is_narrow = value is not None and value.dtype.name.endswith("float16")
    return value.astype("float32") if value is not None and is_narrow else value


def _widening(name: str) -> onnx.NodeProto:
    return helper.make_node("Cast", [f"{name}/narrow"], [name], to=TensorProto.FLOAT)
