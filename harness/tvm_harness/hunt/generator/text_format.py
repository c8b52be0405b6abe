"""Stores a small graph as ONNX text with its inputs as JSON, and reads it back."""

import json
from pathlib import Path

import numpy as np
import onnx

from tvm_harness.core.errors import UsageError
from tvm_harness.hunt.generator.graph_spec import (
    GraphSpec,
    InvalidGraph,
    graph_spec_of,
    read_graph_spec,
)
from tvm_harness.hunt.jobs import SaveAsText
from tvm_harness.in_onnx.models.graphs import fed_inputs
from tvm_harness.in_onnx.models.loading import load_model
from tvm_harness.store.files import read_text
from tvm_harness.wire.tensors import Tensor


def read_text_graph(path: Path) -> GraphSpec:
    model = load_model(path)
    inputs = json.loads(read_text(path.with_suffix(".inputs.json")))
    feeds = {}
    for value in fed_inputs(model.graph):
        if value.name in inputs:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
            feeds[value.name] = np.array(inputs[value.name], dtype)
    return graph_spec_of(model, feeds)


def save_as_text(job: SaveAsText) -> bool:
    spec = read_graph_spec(job.model)
    job.output.write_text(onnx.printer.to_text(onnx.load(job.model)) + "\n", encoding="utf-8")
    lines = [f' "{name}": {json.dumps(_as_lists(value))}' for name, value in spec.feeds.items()]
    job.output.with_suffix(".inputs.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    try:
        return _content(read_text_graph(job.output)) == _content(spec)
    except (UsageError, InvalidGraph):
        return False


def _as_lists(value: Tensor) -> object:
    """Floats get the fewest digits that identify them in their own type."""
    return (value.astype(str).astype(float) if value.dtype.kind == "f" else value).tolist()


def _content(spec: GraphSpec) -> object:
    feeds = {name: (value.shape, value.tobytes()) for name, value in spec.feeds.items()}
    return spec.model().SerializeToString(), feeds
