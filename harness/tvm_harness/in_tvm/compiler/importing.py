"""Imports an ONNX model into Relax, naming each node as the importer reaches it."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import onnx
from tvm.relax.frontend.onnx import onnx_frontend

from tvm_harness.in_tvm.compiler.importers import converter_for
from tvm_harness.wire.build_spec import BoundModel
from tvm_harness.wire.worker_errors import Position


def import_model(
    bound: BoundModel, announce: Callable[[Position], None], expressions: dict[str, Any]
) -> Any:
    """`expressions` receives the Relax expression of each ONNX tensor, even if the import fails."""
    announce(Position("import"))
    model = _with_shapes(bound)
    convert = converter_for(bound)
    importer = onnx_frontend.ONNXGraphImporter
    construct = importer._construct_nodes

    def construct_one_by_one(self: Any, graph: onnx.GraphProto) -> None:
        try:
            construct(self, _AnnouncedGraph(graph, announce))
        finally:
            expressions.update(self._nodes)
        announce(Position("import"))

    importer._construct_nodes = construct_one_by_one
    try:
        return convert(model)
    finally:
        importer._construct_nodes = construct


def _with_shapes(bound: BoundModel) -> onnx.ModelProto:
    model = onnx.load(bound.file, format="protobuf", load_external_data=False)
    _read_external_data(model.graph, bound.file.parent)
    for value in model.graph.input:
        if value.name in bound.shapes:
            element, shape = value.type.tensor_type.elem_type, bound.shapes[value.name]
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, shape))
    return model


class _AnnouncedGraph:
    """A graph that announces each node as the importer iterates over it."""

    def __init__(self, graph: onnx.GraphProto, announce: Callable[[Position], None]) -> None:
        self._graph = graph
        self._announce = announce

    def __getattr__(self, name: str) -> Any:
        return self._nodes() if name == "node" else getattr(self._graph, name)

    def _nodes(self) -> Iterator[onnx.NodeProto]:
        for done, node in enumerate(self._graph.node):
            label = f"{node.op_type} {node.name or next(filter(None, node.output), '')!r}"
            steps = ("node", done, len(self._graph.node))
            self._announce(Position("import", operator=node.op_type, node=label, steps=steps))
            yield node


def _read_external_data(graph: onnx.GraphProto, folder: Path) -> None:
    """onnx's own loader rejects symbolic links, which download caches use."""
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            fields = {entry.key: entry.value for entry in tensor.external_data}
            with (folder / fields["location"]).open("rb") as file:
                file.seek(int(fields.get("offset", 0)))
                tensor.raw_data = file.read(int(fields.get("length", -1)))
            tensor.data_location = onnx.TensorProto.DEFAULT
            del tensor.external_data[:]
    for attribute in attributes:
        if attribute.HasField("g"):
            _read_external_data(attribute.g, folder)
