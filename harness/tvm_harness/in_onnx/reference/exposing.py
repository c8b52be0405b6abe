"""Describes a graph as plain data, with the shape that each tensor really has."""

from pathlib import Path

import numpy as np
import onnx

from tvm_harness.core.graph import Graph, Node, RealTensor
from tvm_harness.in_onnx.models.graphs import (
    all_nodes,
    declare,
    dtype_name,
    fed_inputs,
    feeds_of,
    reads,
    subgraphs,
)
from tvm_harness.in_onnx.models.loading import load_model
from tvm_harness.in_onnx.reference.references import Tracer
from tvm_harness.in_onnx.second_opinion.opinions import corrected_values
from tvm_harness.wire import tensors
from tvm_harness.wire.build_spec import Shapes
from tvm_harness.wire.tensors import Value
from tvm_harness.workers.reference import jobs


def trace_graph(job: jobs.TraceGraph) -> Graph:
    model = load_model(job.model.file)
    return graph_of(model, all_values(model, job.model.file.parent, job.model.shapes, job.inputs))


def correct_graph(job: jobs.CorrectGraph) -> tuple[str, Graph] | None:
    file, inputs = job.model.file, tensors.read(job.inputs)
    found = corrected_values(load_model(file), file.parent, inputs, job.seconds)
    return found and (found[0], graph_of(load_model(file), found[1]))


def all_values(
    model: onnx.ModelProto, folder: Path, shapes: Shapes, inputs: Path
) -> dict[str, Value]:
    """The values of the inputs and of every node's outputs. It sets these shapes in the model."""
    declare(model, shapes)
    return Tracer(model, folder).run(feeds_of(model.graph, tensors.read(inputs)))


def graph_of(model: onnx.ModelProto, values: dict[str, Value]) -> Graph:
    graph = model.graph
    live = {value.name for value in fed_inputs(graph)}
    nodes = []
    for node in graph.node:
        outputs = tuple(name for name in node.output if name)
        inner = tuple(sorted({n.op_type for body in subgraphs(node) for n in all_nodes(body)}))
        name = node.name or outputs[0]
        nodes.append(Node(node.op_type, name, tuple(reads(node)), outputs, inner))
        if live.intersection(nodes[-1].inputs):
            live.update(outputs)
    real = {
        t.name: RealTensor(tuple(t.dims), dtype_name(t.data_type), True) for t in graph.initializer
    }
    for name, value in values.items():
        if isinstance(value, np.ndarray):
            real[name] = RealTensor(value.shape, value.dtype.name, name not in live)
    return Graph(tuple(nodes), tuple(value.name for value in graph.output), real)
