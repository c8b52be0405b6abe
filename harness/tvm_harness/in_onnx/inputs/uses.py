"""Follows each input through the graph to find which values are valid for it."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import onnx

from tvm_harness.core.model import InputInfo
from tvm_harness.in_onnx.inputs.readers import Readers
from tvm_harness.in_onnx.inputs.roles import Roles
from tvm_harness.in_onnx.models.graphs import all_nodes, all_tensors, declare, dtype_name, reads
from tvm_harness.inputs.values import Use

_CLAMPS = {"Clip", "Min", "Max", "Greater", "Less", "GreaterOrEqual", "LessOrEqual"}
_USUAL_PEAK, _HIGHEST_CLAMP = 100.0, 1e4
# For these operators, the inputs from this position on are sizes or positions.
SIZES_FROM = dict.fromkeys(("ConstantOfShape", "Range", "Loop"), 0) | dict.fromkeys(
    (
        "Reshape",
        "Expand",
        "Tile",
        "Resize",
        "Upsample",
        "Pad",
        "TopK",
        "OneHot",
        "Slice",
        "RoiAlign",
    ),
    1,
)
# These accept any integer in any input.
_ARITHMETIC = _CLAMPS | {"Add", "Sub", "Mul", "Equal", "Where", "Concat", "MatMul", "If"}


class Uses:
    def __init__(self, model: onnx.ModelProto, shapes: Mapping[str, Sequence[int]]) -> None:
        self._model = model
        self._input_shapes = shapes
        self._readers = Readers(model)
        self._roles = Roles(model, self._readers, shapes)

    def of(self, info: InputInfo) -> Use | None:
        """The strictest constraint on this input."""
        is_whole = "int" in info.dtype
        requirements = list(self._demands(info.name, is_whole))
        if role := self._roles.of(info, requirements):
            return role
        divides = any((n.op_type, at) == ("Div", 1) for n, at in self._readers.of(info.name))
        if not requirements and divides and not self.is_only_a_number(info):
            return Use(0.5, 2)  # such as a speaking rate, which would give absurd sizes near zero
        if not requirements and is_whole and re.search(r"len(gths?|s)?$", info.name, re.IGNORECASE):
            others = [s[1] for s in self._input_shapes.values() if len(s) > 1]
            return Use(min(others), min(others)) if others else None
        return min(requirements, key=lambda use: use.high, default=None)

    def unconstrained(self, inputs: Iterable[InputInfo]) -> list[str]:
        """The names of the float tensors among these inputs that may take any value."""
        floats = (each for each in inputs if "float" in each.dtype and each.kind == "tensor")
        return [each.name for each in floats if self.of(each) is None]

    def is_only_a_number(self, info: InputInfo) -> bool:
        """Whether it may be large: it is never used as a size or, if an integer, as an index."""
        reached = {info.name}
        whole = reached.copy() if "int" in info.dtype else set()
        for node in all_nodes(self._model.graph):
            for place, name in enumerate(node.input):
                is_setting = name in whole and place and node.op_type not in _ARITHMETIC
                if is_setting or (
                    name in reached and place >= SIZES_FROM.get(node.op_type, math.inf)
                ):
                    return False
            if node.op_type not in ("Shape", "Size") and not reached.isdisjoint(reads(node)):
                reached.update(node.output)
                is_float = any(
                    a.name == "to" and "float" in dtype_name(a.i) for a in node.attribute
                )
                is_whole = not whole.isdisjoint(reads(node)) and node.op_type != "DequantizeLinear"
                whole.update(node.output if is_whole and not is_float else ())
        return True

    def peak(self) -> float:
        """A magnitude that exceeds the graph's clamps, and that makes exponentials saturate."""
        graph = self._model.graph
        clamps = [node for node in all_nodes(graph) if node.op_type in _CLAMPS]
        limits = [a.f for node in clamps for a in node.attribute]
        names = {name for node in clamps for name in node.input}
        scalars = [t for t in all_tensors(graph) if t.name in names]
        scalars += [
            self._readers.constants[name] for name in names & self._readers.constants.keys()
        ]
        for tensor in scalars:
            if math.prod(tensor.dims) == 1 and not tensor.external_data:
                limits.append(float(onnx.numpy_helper.to_array(tensor).item()))
        return max([_USUAL_PEAK, *(4 * abs(n) for n in limits if abs(n) <= _HIGHEST_CLAMP)])

    def _demands(self, name: str, is_whole: bool) -> Iterator[Use]:
        for node, position in self._readers.of(name):
            op = node.op_type
            if (op, position) == ("BatchNormalization", 4):
                yield Use(0.5, 1.5)
            elif op in ("QuantizeLinear", "DequantizeLinear") and position == 1:
                yield Use(0.02, 0.1)
            elif op in ("Div", "Mod") and position == 1 and is_whole:
                yield Use(1, 7)
            elif (op, position) == ("OneHot", 0) and node.input[1] in self._readers.constants:
                depth = onnx.numpy_helper.to_array(self._readers.constants[node.input[1]])
                yield Use(0, int(depth.item()) - 1)
            elif op.startswith(("Gather", "Scatter")) and position == 1:
                yield from self._index(node)

    def _index(self, node: onnx.NodeProto) -> Iterator[Use]:
        attributes = {attribute.name: attribute.i for attribute in node.attribute}
        data, distinct = self._shape(node.input[0]), node.op_type.startswith("Scatter")
        if node.op_type.endswith("ND"):
            indices, start = self._shape(node.input[1]), attributes.get("batch_dims", 0)
            extents = tuple(data[start : start + indices[-1]]) if data and indices else ()
            is_direct = node.input[1] in self._input_shapes
            if extents and is_direct and all(extents):
                yield Use(0, math.prod(extents) - 1, extents, distinct)
            else:
                yield Use(0, max(min(extents, default=1), 1) - 1)
        else:
            extent = data[attributes.get("axis", 0)] if data else 0
            yield Use(0, max(extent, 1) - 1, distinct=distinct)

    def _shape(self, name: str) -> Sequence[int] | None:
        """The shape, with 0 for an unknown size."""
        if name in self._readers.constants:
            return list(self._readers.constants[name].dims)
        return self._input_shapes.get(name) or self._inferred.get(name)

    @cached_property
    def _inferred(self) -> dict[str, list[int]]:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        declare(model, self._input_shapes)
        graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
        values = (*graph.value_info, *graph.output)
        return {v.name: [dim.dim_value for dim in v.type.tensor_type.shape.dim] for v in values}
