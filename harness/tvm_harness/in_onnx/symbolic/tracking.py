"""Gives each tensor of a graph its shape as formulas, and each computed size its formula.

ONNX's own inference covers most operators. It names a sum or a product of sizes afresh, so the
operators that compute with sizes have rules here.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import zip_longest

import numpy as np
import onnx
import sympy

from tvm_harness.in_onnx.models.graphs import attributes_of, fed_inputs
from tvm_harness.in_onnx.reference.upgrading import opset_of
from tvm_harness.in_onnx.symbolic.formulas import (
    RESHAPING,
    Formula,
    Shape,
    Undecided,
    count_of,
    evaluate,
    exact_quotient,
    formulas,
    is_numeric,
    numbers,
    size_symbol,
)
from tvm_harness.in_onnx.symbolic.slices import Span, spans_of
from tvm_harness.wire.tensors import Tensor

_ONE = sympy.Integer(1)
# A larger tensor holds data, not sizes.
_MOST_VALUES = 64
WHOLE_TYPES = (onnx.TensorProto.INT64, onnx.TensorProto.INT32, onnx.TensorProto.BOOL)
_FLOAT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)
_BROADCASTING = (
    *("Add", "Sub", "Mul", "Div", "Pow", "Mod", "Max", "Min", "Sum", "Mean", "Where"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "And", "Or", "Xor"),
)


class SizeTracker:
    """It follows the main graph. A tensor whose rank is unknown has no entry in `shapes`."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.opset = opset_of(model)
        self.types: dict[str, int] = {}
        self.shapes: dict[str, Shape] = {}
        self.values: dict[str, Tensor] = {}
        # For each symbol: a tensor and an axis that have this size.
        self.sources: dict[Formula, tuple[str, int]] = {}
        # The sizes that an operator needs to be equal, although their formulas differ.
        self.equalities: list[tuple[Formula, Formula]] = []
        self.constants: dict[str, onnx.TensorProto] = {}
        self._model = model
        self._rules: dict[str, Callable[[onnx.NodeProto], Sequence[Formula | None]]] = {
            **dict.fromkeys(_BROADCASTING, self._of_elementwise),
            "Concat": self._of_concat,
            "ConstantOfShape": lambda node: list(self._value(node.input[0])),
            "Expand": self._of_expand,
            "Flatten": self._of_flatten,
            "MatMul": self._of_matmul,
            "Range": self._of_range,
            "Reshape": self._of_reshape,
            "Slice": self._of_slice,
        }
        for tensor in model.graph.initializer:
            self._add_constant(tensor.name, tensor)
        for value in fed_inputs(model.graph):
            self._add_input(value)
        self.input_symbols = list(self.sources)
        for node in model.graph.node:
            self._add_node(node)

    def spans(self, node: onnx.NodeProto) -> list[Span]:
        """What a Slice takes. It raises `Undecided` if that is unknown."""
        operands = [self._value(name) if name else None for name in node.input[1:]]
        return spans_of(self._shape(node.input[0]), operands)

    def _add_constant(self, name: str, tensor: onnx.TensorProto) -> None:
        self.constants[name] = tensor
        self.types[name], self.shapes[name] = tensor.data_type, tuple(formulas(tensor.dims))
        if tensor.external_data or math.prod(tensor.dims) > _MOST_VALUES:
            return
        if tensor.data_type in (*WHOLE_TYPES, *_FLOAT_TYPES):
            array = onnx.numpy_helper.to_array(tensor)
            if all(float(number).is_integer() for number in array.flat):
                self.values[name] = formulas(array)

    def _add_input(self, value: onnx.ValueInfoProto) -> None:
        tensor = value.type.tensor_type
        self.types[value.name] = tensor.elem_type
        if not tensor.HasField("shape"):
            return
        sizes = [_declared_size(dim) for dim in tensor.shape.dim]
        for axis, size in enumerate(sizes):
            if size is not None and size.is_Symbol:
                self.sources.setdefault(size, (value.name, axis))
        self._set_shape(value.name, sizes)

    def _add_node(self, node: onnx.NodeProto) -> None:
        if node.domain or not any(node.output):
            return
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            self._add_constant(node.output[0], node.attribute[0].t)
            return
        shapes = self._inferred_by_onnx(node)
        with contextlib.suppress(Undecided):
            if rule := self._rules.get(node.op_type):
                shapes[node.output[0]] = rule(node)
        for name, sizes in shapes.items():
            self._set_shape(name, sizes)
        with contextlib.suppress(Undecided):
            self.values[node.output[0]] = self._computed(node)

    def _set_shape(self, name: str, sizes: Sequence[Formula | None]) -> None:
        """An unknown size gets a symbol of its own."""
        shape = []
        for axis, size in enumerate(sizes):
            if size is None:
                size = sympy.Dummy(integer=True, nonnegative=True)
                self.sources[size] = (name, axis)
            shape.append(sympy.expand(size))
        self.shapes[name] = tuple(shape)

    def _inferred_by_onnx(self, node: onnx.NodeProto) -> dict[str, Sequence[Formula | None]]:
        """It also records the types of the node's outputs."""
        names = [name for name in node.input if name]
        if not all(self.types.get(name) for name in names):
            return {}
        symbolic = {str(s): s for name in names for s in self.shapes.get(name, ())}
        types = {name: self._type_of(name) for name in names}
        data = {name: tensor for name in names if (tensor := self._as_tensor(name))}
        opsets = list(self._model.opset_import)
        try:
            schema = onnx.defs.get_schema(node.op_type, self.opset)
            inferred = onnx.shape_inference.infer_node_outputs(
                schema, node, types, data, opset_imports=opsets
            )
        except (
            onnx.defs.SchemaError,
            onnx.checker.ValidationError,
            onnx.shape_inference.InferenceError,
        ):
            return {}
        shapes: dict[str, Sequence[Formula | None]] = {}
        for name, found in inferred.items():
            self.types[name] = found.tensor_type.elem_type
            if found.tensor_type.HasField("shape"):
                shapes[name] = [
                    dim.dim_value if dim.HasField("dim_value") else symbolic.get(dim.dim_param)
                    for dim in found.tensor_type.shape.dim
                ]
        return shapes

    def _type_of(self, name: str) -> onnx.TypeProto:
        shape = self.shapes.get(name)
        dims = None if shape is None else [int(s) if s.is_Integer else str(s) for s in shape]
        return onnx.helper.make_tensor_type_proto(self.types[name], dims)

    def _as_tensor(self, name: str) -> onnx.TensorProto | None:
        """A small tensor whose values are known numbers."""
        if (tensor := self.constants.get(name)) is not None:
            is_small = math.prod(tensor.dims) <= _MOST_VALUES and not tensor.external_data
            return tensor if is_small else None
        if name not in self.values or not is_numeric(self.values[name]):
            return None
        dtype = onnx.helper.tensor_dtype_to_np_dtype(self.types[name])
        return onnx.numpy_helper.from_array(self.values[name].astype(dtype))

    def _computed(self, node: onnx.NodeProto) -> Tensor:
        op, attributes, result = node.op_type, attributes_of(node), node.output[0]
        shape = numbers(self._shape(result)).tolist()
        if math.prod(shape) > _MOST_VALUES:
            raise Undecided
        if op == "Shape":
            sizes = self._shape(node.input[0])
            return formulas(sizes[attributes.get("start", 0) : attributes.get("end")])
        if op == "Size":
            return formulas(count_of(self._shape(node.input[0])))
        # A float holds a size only on its way to a Range, and a truth value is not a size.
        kept_types = (*WHOLE_TYPES[:2], *_FLOAT_TYPES) if op == "Cast" else WHOLE_TYPES
        if self.types.get(result) not in kept_types:
            raise Undecided
        if op == "ConstantOfShape":
            return formulas(np.full(shape, onnx.numpy_helper.to_array(attributes["value"]).item()))
        needed = node.input[:1] if op in RESHAPING else node.input
        if op != "Cast" and any(self.types.get(name) not in WHOLE_TYPES for name in needed):
            raise Undecided
        return evaluate(op, [self._value(name) for name in needed], attributes, shape)

    def _shape(self, name: str) -> Shape:
        if name not in self.shapes:
            raise Undecided
        return self.shapes[name]

    def _value(self, name: str) -> Tensor:
        if name not in self.values:
            raise Undecided
        return self.values[name]

    def _broadcast(self, *shapes: Shape) -> list[Formula | None]:
        columns = zip_longest(*map(reversed, shapes), fillvalue=_ONE)
        sizes = []
        for column in columns:
            different = [size for size in dict.fromkeys(column) if size != 1] or [_ONE]
            self.equalities += [(different[0], other) for other in different[1:]]
            fixed = [size for size in different if size.is_Integer]
            sizes.append(different[0] if len(different) == 1 else next(iter(fixed), None))
        return sizes[::-1]

    def _same(self, size: Formula, other: Formula) -> Formula:
        if size != other:
            self.equalities.append((size, other))
        return size

    def _of_elementwise(self, node: onnx.NodeProto) -> list[Formula | None]:
        if "broadcast" in attributes_of(node):  # the rules before opset 7
            raise Undecided
        return self._broadcast(*map(self._shape, node.input))

    def _of_expand(self, node: onnx.NodeProto) -> list[Formula | None]:
        return self._broadcast(self._shape(node.input[0]), tuple(self._value(node.input[1])))

    def _of_matmul(self, node: onnx.NodeProto) -> list[Formula | None]:
        left, right = map(self._shape, node.input)
        if min(len(left), len(right)) < 2:
            raise Undecided
        self._same(left[-1], right[-2])
        return [*self._broadcast(left[:-2], right[:-2]), left[-2], right[-1]]

    def _of_concat(self, node: onnx.NodeProto) -> list[Formula]:
        shapes = list(map(self._shape, node.input))
        if len(set(map(len, shapes))) > 1:
            raise Undecided
        joined = attributes_of(node).get("axis", 1) % len(shapes[0])
        return [
            sum(column) if axis == joined else reduce(self._same, column)
            for axis, column in enumerate(zip(*shapes, strict=True))
        ]

    def _of_flatten(self, node: onnx.NodeProto) -> list[Formula]:
        shape, axis = self._shape(node.input[0]), attributes_of(node).get("axis", 1)
        return [count_of(shape[:axis]), count_of(shape[axis:])]

    def _of_range(self, node: onnx.NodeProto) -> list[Formula]:
        start, limit, step = (self._value(name).item() for name in node.input)
        distance = (limit - start) * sympy.sign(step)
        if not (step.is_Integer and step != 0 and distance.is_nonnegative):
            raise Undecided
        return [sympy.floor((distance + abs(step) - 1) / abs(step))]

    def _of_reshape(self, node: onnx.NodeProto) -> list[Formula | None]:
        if len(node.input) < 2:
            raise Undecided
        shape, wanted = self._shape(node.input[0]), list(self._value(node.input[1]))
        if not attributes_of(node).get("allowzero"):
            wanted = [shape[axis] if size == 0 else size for axis, size in enumerate(wanted)]
        stated = count_of([size for size in wanted if size != -1])
        if -1 in wanted:
            rest = exact_quotient(count_of(shape), stated)
            return [rest if size == -1 else size for size in wanted]
        if stated != 0:
            self._same(*sympy.cancel(count_of(shape) / stated).as_numer_denom())
        return wanted

    def _of_slice(self, node: onnx.NodeProto) -> list[Formula]:
        sizes = list(self._shape(node.input[0]))
        for span in self.spans(node):
            sizes[span.axis] = span.end - span.start
        return sizes


def _declared_size(dim: onnx.TensorShapeProto.Dimension) -> Formula | None:
    """A sum such as `past + seq` becomes that formula. Any other name is a symbol."""
    if dim.HasField("dim_value"):
        return sympy.Integer(dim.dim_value) if dim.dim_value >= 0 else None
    terms = [term.strip() for term in dim.dim_param.split("+")]
    if not all(term.isidentifier() or term.isdecimal() for term in terms):
        terms = [dim.dim_param]
    if not dim.dim_param:
        return None
    return sum(sympy.Integer(term) if term.isdecimal() else size_symbol(term) for term in terms)
