"""Runs a graph's nodes one at a time, starting from the values that onnxruntime gave them."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tvm_harness.in_onnx.models.graphs import reads, subgraphs
from tvm_harness.in_onnx.models.saving import embed_data
from tvm_harness.in_onnx.reference.references import Feeds, ReferenceRunner, Tracer, by_evaluator
from tvm_harness.wire.tensors import Value

NamedValues = dict[str, Value]
# Takes a node and its operands. It returns the node's results, or None to run it as usual.
Override = Callable[[onnx.NodeProto, NamedValues], NamedValues | None]
_WIDENED = ("float16", "bfloat16", "float32")


class NodeRunner:
    def __init__(self, model: onnx.ModelProto, folder: Path, feeds: Feeds) -> None:
        """The model must have no local functions. Its external data is loaded into it."""
        self.model, self.values = model, Tracer(model, folder).run(feeds)
        embed_data(model, folder)
        self._weights = {tensor.name: tensor for tensor in model.graph.initializer}

    def operands_of(self, node: onnx.NodeProto, values: Mapping[str, Value]) -> NamedValues:
        return {
            name: values[name] if name in values else numpy_helper.to_array(self._weights[name])
            for name in reads(node)
        }

    def outputs_in(self, values: Mapping[str, Value]) -> list[Value]:
        return [values[output.name] for output in self.model.graph.output]

    def by_onnxruntime(self, node: onnx.NodeProto, operands: NamedValues) -> NamedValues:
        model = self._alone(node, operands)
        return _named(model, ReferenceRunner(model, Path()).run(operands))

    def by_evaluator(self, node: onnx.NodeProto, operands: NamedValues) -> NamedValues:
        """It computes in float64, so that its own rounding and overflow do not count."""
        if not subgraphs(node) and node.op_type != "BitCast":
            operands = {name: _in_float64(value) for name, value in operands.items()}
        model = self._alone(node, operands)
        results = _named(model, by_evaluator(model, Path(), operands))
        for name, result in results.items():
            if isinstance(like := self.values.get(name), np.ndarray):
                with np.errstate(all="ignore"):
                    results[name] = np.asarray(result).astype(like.dtype)
        return results

    def recomputed(self, is_chosen: Callable[[onnx.NodeProto], bool], run: Override) -> NamedValues:
        """All values, if the chosen nodes are given to `run`. Unaffected nodes are not run."""
        values, changed = dict(self.values), set[str]()
        for node in self.model.graph.node:
            is_stale = not changed.isdisjoint(reads(node))
            if not (is_stale or is_chosen(node)):
                continue
            operands = self.operands_of(node, values)
            results = run(node, operands) if is_chosen(node) else None
            if results is None and is_stale:
                results = self.by_onnxruntime(node, operands)
            values |= results or {}
            changed.update(results or ())
        return values

    def _alone(self, node: onnx.NodeProto, operands: NamedValues) -> onnx.ModelProto:
        inputs = [_value_info(name, value) for name, value in operands.items()]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        graph = helper.make_graph([node], "alone", inputs, outputs)
        ir_version = max(self.model.ir_version, 4)
        return helper.make_model(
            graph, opset_imports=self.model.opset_import, ir_version=ir_version
        )


def _named(model: onnx.ModelProto, outputs: list[Value]) -> NamedValues:
    return dict(zip((value.name for value in model.graph.output), outputs, strict=True))


def _in_float64(value: Value) -> Value:
    is_float = isinstance(value, np.ndarray) and value.dtype.name in _WIDENED
    return np.asarray(value, np.float64) if is_float else value


def _value_info(name: str, value: Value) -> onnx.ValueInfoProto:
    if isinstance(value, np.ndarray):
        element = helper.np_dtype_to_tensor_dtype(value.dtype)
        return helper.make_tensor_value_info(name, element, value.shape)
    dtype = np.asarray(value[0]).dtype if value else np.dtype("float32")
    return helper.make_tensor_sequence_value_info(
        name, helper.np_dtype_to_tensor_dtype(dtype), None
    )
