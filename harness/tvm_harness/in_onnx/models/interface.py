"""Describes a graph's inputs and outputs, and the precision that they can have."""

import re
from collections.abc import Sequence
from typing import Any

import onnx

from tvm_harness.core.model import InputInfo, ModelInfo
from tvm_harness.in_onnx.models.graphs import all_nodes, all_tensors, dtype_name, fed_inputs

_NARROWEST_FIRST = ("bfloat16", "float16", "float32", "float64")
_UNKNOWN = ("", "?", "-1", "None")


def describe(model: onnx.ModelProto, external: Sequence[str]) -> ModelInfo:
    graph = model.graph
    inputs = tuple(_input(value) for value in fed_inputs(graph))
    outputs = tuple(value.name for value in graph.output)
    nodes = list(all_nodes(graph))
    operators = tuple(sorted({node.op_type for node in nodes}))
    casts = [a.i for n in nodes if n.op_type == "Cast" for a in n.attribute if a.name == "to"]
    elements = {*casts, *(tensor.data_type for tensor in all_tensors(graph))}
    dtypes = {info.dtype for info in inputs} | set(map(dtype_name, elements))
    precision = next((name for name in _NARROWEST_FIRST if name in dtypes), "float64")
    fed = {info.name for info in inputs}
    return ModelInfo(
        inputs,
        outputs,
        operators,
        tuple(external),
        precision,
        defaults=tuple(value.name for value in graph.input if value.name not in fed),
        functions=tuple(function.name for function in model.functions),
    )


def _input(value: onnx.ValueInfoProto) -> InputInfo:
    held: Any = value.type
    while (field := held.WhichOneof("value")) not in (None, "tensor_type"):
        held = getattr(getattr(held, field), "elem_type", onnx.TypeProto())
    tensor, dims = held.tensor_type, None
    if tensor.HasField("shape"):
        dims = tuple(_dim(dim, value.name, axis) for axis, dim in enumerate(tensor.shape.dim))
    dtype = dtype_name(tensor.elem_type)
    if value.type.HasField("tensor_type"):
        return InputInfo(value.name, dtype, dims)
    is_optional = value.type.HasField("optional_type")
    return InputInfo(value.name, dtype, dims, "optional" if is_optional else "sequence")


def _dim(dim: onnx.TensorShapeProto.Dimension, owner: str, axis: int) -> int | str:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return int(dim.dim_value)
    if dim.dim_param.isdigit():
        return int(dim.dim_param)
    if dim.dim_param not in _UNKNOWN:
        return str(dim.dim_param)
    # TVM would treat all unnamed sizes as equal, so each gets its own name.
    return re.sub(r"\W", "_", owner) + f"_dim{axis}"
