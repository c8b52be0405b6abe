"""Writes a small model and its inputs as Python source."""

import re
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from tvm_harness.in_onnx.models.graphs import all_nodes, fed_inputs, keep_only, set_input_shapes
from tvm_harness.in_onnx.models.loading import load_model
from tvm_harness.wire import tensors
from tvm_harness.wire.tensors import Tensor
from tvm_harness.workers.reference.jobs import InlineModel, WriteInline

_MAX_CHARACTERS = 30_000
_NUMPY_TYPES = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)")


def write_inline(job: WriteInline) -> InlineModel | None:
    model = load_model(job.model.file)
    graph = model.graph
    set_input_shapes(graph, job.model.shapes)
    _hoist_constants(graph, job.most_elements)
    large = {t.name: t for t in graph.initializer if np.prod(t.dims) > job.most_elements}
    fed = dict(zip((v.name for v in fed_inputs(graph)), tensors.read(job.inputs), strict=True))
    values: dict[str, Any] = {name: numpy_helper.to_array(t) for name, t in large.items()} | fed
    if not all(map(_is_plain, values.values())):
        return None
    for field in (graph.initializer, graph.input):
        keep_only(field, lambda each: each.name not in large)
    sources = {name: _source_of(value, job.most_elements) for name, value in values.items()}
    text = _text_of(model)
    if len(text) + sum(map(len, sources.values())) > _MAX_CHARACTERS:
        return None
    return InlineModel(text, {n: sources[n] for n in large}, {n: sources[n] for n in fed})


def _is_plain(value: object) -> bool:
    return isinstance(value, np.ndarray) and bool(_NUMPY_TYPES.fullmatch(value.dtype.name))


def _hoist_constants(graph: onnx.GraphProto, most_elements: int) -> None:
    """Make an initializer of each large Constant."""

    def is_large(node: onnx.NodeProto) -> bool:
        return node.op_type == "Constant" and np.prod(node.attribute[0].t.dims) > most_elements

    for node in filter(is_large, graph.node):
        graph.initializer.append(node.attribute[0].t)
        graph.initializer[-1].name = node.output[0]
    keep_only(graph.node, lambda node: not is_large(node))


def _text_of(model: onnx.ModelProto) -> str:
    """It leaves out what TVM does not read."""
    graph = model.graph
    graph.name = "model"
    graph.ClearField("value_info")
    for node in all_nodes(graph):
        node.ClearField("name")
    domains = {"", "ai.onnx", *(node.domain for node in all_nodes(graph))}
    opsets = [each for each in model.opset_import if each.domain in domains or model.functions]
    bare = onnx.ModelProto(
        ir_version=model.ir_version, opset_import=opsets, graph=graph, functions=model.functions
    )
    header, _, rest = str(onnx.printer.to_text(bare)).partition("\n>\n")
    return f"<{' '.join(header[1:].split())}>\n{rest}".strip()


def _source_of(value: Tensor, most_elements: int) -> str:
    dtype, shape = f'"{value.dtype.name}"', value.shape
    if not value.size:
        return f"np.zeros({shape}, {dtype})"
    if value.size <= most_elements:
        # numpy prints the fewest digits that identify a float in its own type.
        numbers = ", ".join(map(str, value.ravel()))
        numbers = numbers.replace("inf", "np.inf").replace("nan", "np.nan")
        return f"np.array([{numbers}], {dtype})" + ("" if value.ndim == 1 else f".reshape({shape})")
    if value.dtype.kind != "f":
        ends = f"{int(value.min())}, {int(value.max())}"
        return f"rng.integers({ends}, {shape}, {dtype}, endpoint=True)"
    finite = value[np.isfinite(value)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    return f"rng.uniform({low:.3g}, {high:.3g}, {shape}).astype({dtype})"
