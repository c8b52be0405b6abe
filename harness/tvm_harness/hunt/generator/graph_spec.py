"""A small graph together with its inputs' values, in a form that is easy to change."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tvm_harness.in_onnx.models.graphs import fed_inputs
from tvm_harness.in_onnx.reference.operator_tests import is_setting
from tvm_harness.in_onnx.reference.upgrading import opset_of
from tvm_harness.wire.archives import values_in
from tvm_harness.wire.tensors import Tensor, Value

_IR_VERSION = 10


class InvalidGraph(Exception):
    """The generated or simplified graph is invalid, or cannot be checked."""


@cache
def schema_of(op: str, opset: int) -> Any:
    if not onnx.defs.has(op, opset) or (schema := onnx.defs.get_schema(op, opset)).deprecated:
        raise InvalidGraph(f"opset {opset} has no {op}")
    return schema


@dataclass(frozen=True)
class NodeSpec:
    op: str
    # An empty name is an optional input that is left out.
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)

    def formals(self, opset: int) -> Iterator[tuple[int, Any, str]]:
        """Each input that is given, with its position and its parameter in the schema."""
        formal = schema_of(self.op, opset).inputs
        for place, name in enumerate(self.inputs):
            if name:
                yield place, formal[min(place, len(formal) - 1)], name


@dataclass(frozen=True)
class GraphSpec:
    opset: int
    calls: tuple[NodeSpec, ...] = ()
    # The inputs and the constants.
    leaves: Mapping[str, Tensor] = field(default_factory=dict)
    constants: frozenset[str] = frozenset()
    outputs: tuple[str, ...] = ()
    # For an input: the name of the size at each axis that is symbolic.
    symbols: Mapping[str, Mapping[int, str]] = field(default_factory=dict)

    @property
    def feeds(self) -> dict[str, Tensor]:
        return {name: value for name, value in self.leaves.items() if name not in self.constants}

    @property
    def made(self) -> list[str]:
        return [name for call in self.calls for name in call.outputs if name]

    @property
    def unread(self) -> tuple[str, ...]:
        read = {name for call in self.calls for name in call.inputs}
        return tuple(name for name in self.made if name not in read)

    @property
    def settings(self) -> dict[str, str]:
        """The tensors that act as attributes, such as axes, each with its parameter's name."""
        return {
            name: formal.name
            for call in self.calls
            for _, formal, name in call.formals(self.opset)
            if is_setting(call.op, formal.name)
        }

    def reached_from(self, names: Iterable[str]) -> set[str]:
        reached = set(names)
        for call in self.calls:
            if not reached.isdisjoint(call.inputs):
                reached.update(call.outputs)
        return reached

    def with_call(self, place: int, call: NodeSpec) -> "GraphSpec":
        return replace(self, calls=(*self.calls[:place], call, *self.calls[place + 1 :]))

    def with_leaves(
        self, leaves: Mapping[str, Tensor], constants: Iterable[str] = ()
    ) -> "GraphSpec":
        return replace(
            self, leaves={**self.leaves, **leaves}, constants=self.constants.union(constants)
        )

    def pruned(self) -> "GraphSpec":
        """Remove everything that no output depends on."""
        needed, calls = set(self.outputs), list[NodeSpec]()
        for call in reversed(self.calls):
            if not needed.isdisjoint(call.outputs):
                calls.insert(0, call)
                needed.update(filter(None, call.inputs))
        leaves = {name: value for name, value in self.leaves.items() if name in needed}
        symbols = {name: axes for name, axes in self.symbols.items() if name in leaves}
        constants = self.constants.intersection(leaves)
        return GraphSpec(self.opset, tuple(calls), leaves, constants, self.outputs, symbols)

    def renamed(self) -> "GraphSpec":
        """Rename the tensors in Relax's style, so that failure signatures leave the names out."""
        new = {name: f"v{place}" for place, name in enumerate((*self.leaves, *self.made))}

        def each(names: Iterable[str]) -> tuple[str, ...]:
            return tuple(name and new[name] for name in names)

        return GraphSpec(
            self.opset,
            tuple(replace(c, inputs=each(c.inputs), outputs=each(c.outputs)) for c in self.calls),
            {new[name]: value for name, value in self.leaves.items()},
            frozenset(each(self.constants)),
            each(self.outputs),
            {new[name]: axes for name, axes in self.symbols.items()},
        )

    def model(self, values: Mapping[str, Value] | None = None) -> onnx.ModelProto:
        """With `values`, the outputs are declared with those values' types and shapes."""

        def declared(name: str, value: Tensor, axes: Mapping[int, str | None]) -> Any:
            shape = [axes.get(axis, size) for axis, size in enumerate(value.shape)]
            element = helper.np_dtype_to_tensor_dtype(value.dtype)
            return helper.make_tensor_value_info(name, element, shape)

        def output(name: str) -> Any:
            value = values[name] if values else None
            if not isinstance(value, np.ndarray):
                return helper.make_empty_tensor_value_info(name)
            return declared(name, value, dict.fromkeys(range(value.ndim if name in varying else 0)))

        varying = self.reached_from(self.symbols)
        graph = helper.make_graph(
            [helper.make_node(c.op, c.inputs, c.outputs, **c.attributes) for c in self.calls],
            "drawn",
            [declared(n, value, self.symbols.get(n, {})) for n, value in self.feeds.items()],
            list(map(output, self.outputs)),
            [numpy_helper.from_array(v, n) for n, v in self.leaves.items() if n in self.constants],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)


def read_graph_spec(path: Path) -> GraphSpec:
    """Read a binary model and the `.inputs.npz` file beside it."""
    with np.load(path.with_suffix(".inputs.npz")) as archive:
        return graph_spec_of(onnx.load(path), values_in(archive))


def graph_spec_of(model: onnx.ModelProto, feeds: Mapping[str, Value]) -> GraphSpec:
    graph, leaves, symbols = model.graph, dict[str, Tensor](), {}
    for value in fed_inputs(graph):
        if not isinstance(given := feeds.get(value.name), np.ndarray):
            raise InvalidGraph(f"no tensor is given for the input {value.name}")
        leaves[value.name] = given
        sizes = enumerate(value.type.tensor_type.shape.dim)
        if axes := {axis: size.dim_param for axis, size in sizes if size.dim_param}:
            symbols[value.name] = axes
    if any(node.domain for node in graph.node):
        raise InvalidGraph("it has an operator that is not ONNX's own")
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    calls = tuple(
        NodeSpec(
            node.op_type, tuple(node.input), tuple(node.output), dict(map(_read, node.attribute))
        )
        for node in graph.node
    )
    outputs = tuple(value.name for value in graph.output)
    return GraphSpec(
        opset_of(model), calls, leaves | constants, frozenset(constants), outputs, symbols
    )


def _read(attribute: onnx.AttributeProto) -> tuple[str, Any]:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.GraphProto) or (isinstance(value, list) and not value):
        raise InvalidGraph(f"the attribute {attribute.name} is a graph, or is empty")
    return attribute.name, value.decode() if isinstance(value, bytes) else value
