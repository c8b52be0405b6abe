"""Extracts a subgraph as a separate model, and feeds each cut edge its real value."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tvm_harness.core.graph import Edit, Graph
from tvm_harness.in_onnx.editing.edits import apply_edit, list_edits
from tvm_harness.in_onnx.inputs.relations import Relations
from tvm_harness.in_onnx.models.graphs import (
    all_names,
    all_nodes,
    keep_only,
    reads,
    rename,
    unused_name,
)
from tvm_harness.in_onnx.models.loading import load_model
from tvm_harness.in_onnx.models.saving import embed_data
from tvm_harness.in_onnx.reference.exposing import all_values, graph_of
from tvm_harness.wire import tensors
from tvm_harness.wire.archives import write_archive
from tvm_harness.wire.build_spec import Shapes
from tvm_harness.wire.tensors import Value
from tvm_harness.workers.reference import jobs

_UNSAFE = r"[^A-Za-z0-9_]+"
_NO_SIZE = onnx.TensorShapeProto.Dimension()
_opened: list["WholeModel"] = []


def open_whole(job: jobs.OpenWhole) -> Graph:
    _opened[:] = [WholeModel(job.model.file, job.model.shapes, job.inputs)]
    return _opened[0].graph


def cut(job: jobs.Cut) -> bool:
    return _opened[0].cut(job.keep, job.expose, job.output)


def possible_edits(_: jobs.ListEdits) -> list[Edit]:
    whole = _opened[0]
    tests = (node.inputs[0] for node in whole.graph.nodes if node.op == "If")
    conditions = {name: bool(np.all(np.asarray(whole.value_of(name)))) for name in tests}
    return list_edits(whole.model.graph, whole.graph, conditions)


def write_edited(job: jobs.WriteEdited) -> None:
    whole, model = _opened[0], onnx.ModelProto()
    model.CopyFrom(whole.model)
    apply_edit(model.graph, job.edit)
    used = {name for node in model.graph.node for name in reads(node)}
    keep_only(model.graph.input, lambda value: value.name in used)
    _save(model, {value.name: whole.values[value.name] for value in model.graph.input}, job.output)


def write_sizes(job: jobs.WriteSizes) -> list[str]:
    whole = _opened[0]
    names = sorted(whole.sizes & whole.graph.tensors.keys())
    tensors.write(job.output, [whole.values[name] for name in names])
    return names


def print_model(job: jobs.PrintModel) -> str:
    proto = load_model(job.model)
    for tensor in [t for t in proto.graph.initializer if np.prod(t.dims) > 16]:
        proto.graph.initializer.remove(tensor)
        proto.graph.value_info.append(
            helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        )
    return str(onnx.printer.to_text(proto))


class WholeModel:
    def __init__(self, path: Path, shapes: Shapes, inputs: Path) -> None:
        self._folder, self._original = path.parent, load_model(path)
        self.values = all_values(self._original, path.parent, shapes, inputs)
        self.graph = graph_of(self._original, self.values)
        self.model = self._original
        if any(tensor.external_data for tensor in self.model.graph.initializer):
            self.model = onnx.ModelProto()  # onnxruntime cannot be given a model of more than 2 GiB
            self.model.CopyFrom(self._original)
        embed_data(self.model, path.parent)
        self._weights: dict[str, onnx.TensorProto] = {
            tensor.name: tensor for tensor in self.model.graph.initializer
        }
        self._inputs: dict[str, onnx.ValueInfoProto] = {
            v.name: v for v in self.model.graph.input if v.name not in self._weights
        }
        self._outputs: dict[str, onnx.ValueInfoProto] = {v.name: v for v in self.model.graph.output}
        keep_only(self.model.graph.input, lambda value: value.name in self._inputs)
        self.model.ir_version = max(self.model.ir_version, 4)
        # TVM's importer needs these as constants, as they would be after folding.
        self.sizes: set[str] = set()
        for node in self.graph.nodes:
            live = [n for n in node.inputs if not self._is_constant(n)]
            if node.op in ("Shape", "Size") or not live:
                self.sizes.update(node.outputs)
        for value in self.model.graph.output:
            real = self.values[value.name]
            if isinstance(real, np.ndarray) and value.type.HasField("tensor_type"):
                value.type.tensor_type.shape.dim.extend([_NO_SIZE] * real.ndim)
                value.type.tensor_type.shape.SetInParent()

    def value_of(self, name: str) -> Value:
        is_weight = name in self._weights
        return numpy_helper.to_array(self._weights[name]) if is_weight else self.values[name]

    def cut(self, keep: Sequence[int], expose: Sequence[str], output: Path) -> bool:
        nodes = [self.graph.nodes[index] for index in keep]
        made = [name for node in nodes for name in node.outputs]
        read = dict.fromkeys(name for node in nodes for name in node.inputs)
        wanted = {*self.graph.outputs, *expose} | (self.graph.used - read.keys())
        outputs = [self._output(name) for name in made if name in wanted]
        inside = set(made)
        edges = [name for name in read if name not in inside]
        # TVM accepts a sequence as a node's output, but not as a model input.
        if not outputs or any(n not in self.graph.tensors and n not in self._inputs for n in edges):
            return False
        feeds = {name: self.values[name] for name in edges if not self._is_constant(name)}
        constants = [name for name in edges if name not in feeds]
        shapes = self._relations.of_inputs([n for n in feeds if n in self.graph.tensors], constants)
        graph = helper.make_graph(
            [self.model.graph.node[index] for index in keep],
            self.model.graph.name or "reduced",
            [self._input(name, shapes) for name in feeds],
            outputs,
            [self._constant(name) for name in constants],
        )
        names = self._plain_names(feeds)
        rename(graph, names)
        model = helper.make_model(
            graph,
            opset_imports=self.model.opset_import,
            ir_version=self.model.ir_version,
            functions=self._called_from(graph),
        )
        _save(model, {names.get(name, name): value for name, value in feeds.items()}, output)
        return True

    @cached_property
    def _relations(self) -> Relations:
        return Relations(self._original, self._folder, self.values, self.sizes)

    def _called_from(self, graph: onnx.GraphProto) -> list[onnx.FunctionProto]:
        called, functions = {node.op_type for node in all_nodes(graph)}, self.model.functions
        bodies = {f.name: onnx.GraphProto(node=f.node) for f in functions}
        while (
            more := {n.op_type for f in called & bodies.keys() for n in all_nodes(bodies[f])}
            - called
        ):
            called |= more
        return [function for function in functions if function.name in called]

    def _plain_names(self, edges: Iterable[str]) -> dict[str, str]:
        """TVM writes an input's name into CUDA source, where `/block/Add_output_0` is an error."""
        unsafe = [edge for edge in edges if edge not in self._inputs and re.search(_UNSAFE, edge)]
        taken = all_names(self.model.graph) if unsafe else set()
        return {e: unused_name(re.sub(_UNSAFE, "_", e).strip("_") or "x", taken) for e in unsafe}

    def _is_constant(self, name: str) -> bool:
        return name in self._weights or name in self.sizes

    def _constant(self, name: str) -> onnx.TensorProto:
        if name in self._weights:
            return self._weights[name]
        return numpy_helper.from_array(np.asarray(self.values[name]), name)

    def _input(self, name: str, shapes: Shapes) -> onnx.ValueInfoProto:
        if name in self._inputs and not self._inputs[name].type.HasField("tensor_type"):
            return self._inputs[name]
        return helper.make_tensor_value_info(name, _element(self.values[name]), shapes[name])

    def _output(self, name: str) -> onnx.ValueInfoProto:
        value = self.values[name]
        declared = self._outputs.get(name)
        if declared is not None and not declared.type.HasField("tensor_type"):
            return declared
        if isinstance(value, np.ndarray):
            shape = self._relations.of_output(name)
            return helper.make_tensor_value_info(name, _element(value), shape)
        if value:
            return helper.make_tensor_sequence_value_info(name, _element(value[0]), None)
        return helper.make_empty_tensor_value_info(name)


def _element(value: Value) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.asarray(value).dtype))


def _save(model: onnx.ModelProto, feeds: dict[str, Value], output: Path) -> None:
    onnx.save(model, output)
    with output.with_suffix(".inputs.npz").open("wb") as file:
        write_archive(file, feeds)
