"""Keeps onnxruntime's 8-bit products exact on CPUs that have AVX2 or AVX-512, but no VNNI.

There it multiplies uint8 by int8 with an instruction whose sums saturate at 16 bits. Its products
of two uint8 values are exact, so the int8 operand and its zero point are shifted by 128.
"""

from functools import cache
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from tvm_harness.in_onnx.models.graphs import (
    all_names,
    all_nodes,
    all_tensors,
    subgraphs,
    unused_name,
)

# For each operator, the positions of its activation, its weights and their zero point.
_OPERANDS = {
    **dict.fromkeys(("MatMulInteger", "ConvInteger"), (0, 1, 3)),
    **dict.fromkeys(("QLinearMatMul", "QLinearConv", "QGemm"), (0, 3, 5)),
    "MatMulIntegerToFloat": (0, 1, 5),
    "DynamicQuantizeMatMul": (0, 1, 3),
    "QAttention": (0, 1, 7),
}
_PROBE = """<ir_version: 8, opset_import: ["" : 17]>
    g (uint8[4,16] a, int8[16,16] b) => (int32[4,16] y) { y = MatMulInteger(a, b) }"""


def with_exact_products(model: onnx.ModelProto) -> onnx.ModelProto:
    """It returns the same object if this CPU needs no change."""
    has_products = any(node.op_type in _OPERANDS for node in all_nodes(model.graph))
    return with_unsigned_weights(model) if has_products and _products_saturate() else model


def with_unsigned_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    signed = _signed_tensors(onnx.shape_inference.infer_shapes(model).graph)
    _shift_weights(copy.graph, signed, all_names(copy.graph))
    return copy


@cache
def _products_saturate() -> bool:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    probe = onnx.parser.parse_model(_PROBE).SerializeToString()
    feeds = {"a": np.full((4, 16), 255, np.uint8), "b": np.full((16, 16), 127, np.int8)}
    (sums,) = onnxruntime.InferenceSession(probe, options).run(None, feeds)
    return bool((sums != 16 * 255 * 127).any())


def _signed_tensors(graph: onnx.GraphProto) -> set[str]:
    values = (*graph.input, *graph.value_info, *graph.output)
    names = {v.name for v in values if v.type.tensor_type.elem_type == TensorProto.INT8}
    names |= {tensor.name for tensor in all_tensors(graph) if tensor.data_type == TensorProto.INT8}
    return names.union(*(_signed_tensors(g) for node in graph.node for g in subgraphs(node)))


def _shift_weights(graph: onnx.GraphProto, signed: set[str], taken: set[str]) -> None:
    nodes: list[onnx.NodeProto] = []

    def added(op: str, *inputs: str, **attributes: Any) -> str:
        name = unused_name(f"tvm-harness/unsigned/{len(taken)}", taken)
        nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def shifted(name: str) -> str:
        if not name:
            return added("Constant", value=numpy_helper.from_array(np.array(128, np.uint8)))
        half = added("Constant", value=numpy_helper.from_array(np.array(128, np.int32)))
        wide = added("Add", added("Cast", name, to=TensorProto.INT32), half)
        return added("Cast", wide, to=TensorProto.UINT8)

    for node in graph.node:
        for inner in subgraphs(node):
            _shift_weights(inner, signed, taken)
        activation, weights, zero = _OPERANDS.get(node.op_type, (0, 0, 0))
        if weights and node.input[weights] in signed and node.input[activation] not in signed:
            node.input.extend([""] * (zero + 1 - len(node.input)))
            node.input[weights] = shifted(node.input[weights])
            node.input[zero] = shifted(node.input[zero])
        nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)
