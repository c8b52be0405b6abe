"""Finds the indices and the sizes with which a graph would read outside a tensor."""

import contextlib
from collections import defaultdict
from itertools import zip_longest
from typing import NamedTuple

import onnx
import sympy

from tvm_harness.core.description import Condition, IndexedTable, SizeTerm
from tvm_harness.in_onnx.models.graphs import attributes_of, fed_inputs, label_of
from tvm_harness.in_onnx.symbolic.formulas import (
    RESHAPING,
    Formula,
    Undecided,
    count_of,
    is_numeric,
    size_symbol,
)
from tvm_harness.in_onnx.symbolic.tracking import SizeTracker
from tvm_harness.in_onnx.symbolic.windows import least_sizes

INDEXING = ("Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND")
_INDEX_TYPES = (onnx.TensorProto.INT64, onnx.TensorProto.INT32)
# Their results have every value of their first input, and no other.
_KEEPING_VALUES = (*RESHAPING, "Cast", "Expand", "Tile", "Transpose")


class _Interval(NamedTuple):
    """A tensor has both of these values, and none outside them."""

    low: Formula
    high: Formula


class GraphLimits:
    """Only what is certain becomes a limit, so a loader refuses no input that the graph takes."""

    def __init__(self, graph: onnx.GraphProto, tracker: SizeTracker) -> None:
        self.tables = defaultdict[str, list[IndexedTable]](list)
        # The outputs of the nodes whose indices these limits keep inside their tables.
        self.covered: set[str] = set()
        self._tracker = tracker
        self._conditions: dict[tuple[Formula, int], Condition] = {}
        inputs = [value.name for value in fed_inputs(graph)]
        # What a tensor holds: the values of an input, which is named, or those of an interval.
        self._origins: dict[str, str | _Interval] = {
            name: name for name in inputs if tracker.types[name] in _INDEX_TYPES
        }
        # The tensors that were joined along the last axis, as the coordinates of a GatherND are.
        self._columns: dict[str, list[str]] = {}
        self._symbols = set(tracker.input_symbols)
        for value in fed_inputs(graph):
            self._relate_sums(value)
        for one, other in tracker.equalities:
            self._require_equal(one, other, f"{one} must equal {other}")
        for size, least in least_sizes(graph, tracker).items():
            self._require_at_most(least, size, "or a window would be larger than its image")
        for node in graph.node:
            with contextlib.suppress(Undecided, KeyError):
                self._add(node)

    @property
    def conditions(self) -> tuple[Condition, ...]:
        return tuple(self._conditions.values())

    def _relate_sums(self, value: onnx.ValueInfoProto) -> None:
        """A loader knows a size such as `past + seq` only by that name."""
        dims, sizes = value.type.tensor_type.shape.dim, self._tracker.shapes.get(value.name, ())
        for dim, size in zip(dims, sizes, strict=True):
            if size.is_Add:
                self._symbols.add(named := size_symbol(dim.dim_param))
                self._require_equal(named, size, f"a size of {value.name} must be {size}")

    def _add(self, node: onnx.NodeProto) -> None:
        op, label = node.op_type, label_of(node)
        if op in INDEXING:
            self._add_lookup(node, label)
        elif op == "Slice":
            self._add_slice(node, label)
        elif op == "Reshape":
            self._add_reshape(node, label)
        if self._tracker.types[node.output[0]] in _INDEX_TYPES:
            self._follow_values(node)

    def _add_lookup(self, node: onnx.NodeProto, label: str) -> None:
        table, indices = node.input[:2]
        attributes, sizes = attributes_of(node), self._tracker.shapes[table]
        if not node.op_type.endswith("ND"):
            self._bound(indices, sizes[attributes.get("axis", 0)], label)
        elif indices in self._columns:
            columns = zip(self._columns[indices], sizes[attributes.get("batch_dims", 0) :])  # noqa: B905
            for column, rows in columns:
                self._bound(column, rows, label)
        elif self._origins.get(indices) == indices and is_numeric(self._last_size(indices)):
            for place in range(self._last_size(indices)[0]):
                self._bound(indices, sizes[attributes.get("batch_dims", 0) + place], label, place)
        else:
            raise Undecided
        self.covered.add(node.output[0])

    def _bound(self, indices: str, rows: Formula, label: str, column: int | None = None) -> None:
        origin = self._origin(indices)
        if isinstance(origin, str):
            self.tables[origin].append(IndexedTable(label, self._terms(rows), column))
            return
        why = f"or {label} would read outside its table"
        self._require_at_most(origin.high + 1, rows, why)
        self._require_at_most(-origin.low, rows, why)

    def _add_slice(self, node: onnx.NodeProto, label: str) -> None:
        """TVM clamps the bounds of a Slice only if they are all numbers."""
        if all(is_numeric(self._tracker.values[name]) for name in node.input[1:3]):
            return
        sizes, why = self._tracker.shapes[node.input[0]], f"or {label} would leave its input"
        for axis, start, end in self._tracker.spans(node):
            for smaller, larger in ((0, start), (start, end), (end, sizes[axis])):
                self._require_at_most(smaller, larger, why)

    def _add_reshape(self, node: onnx.NodeProto, label: str) -> None:
        """TVM rounds the size that a `-1` stands for down, and drops the other elements."""
        wanted = list(self._tracker.values[node.input[1]])
        count = count_of(self._tracker.shapes[node.input[0]])
        if -1 in wanted and is_numeric(wanted) and (stated := -count_of(wanted)) > 1:
            common, rest = count.as_content_primitive()
            if (multiple := int(stated / sympy.gcd(common, stated))) > 1:
                self._require(
                    rest, f"{rest} must be a multiple of {multiple} for {label}", multiple
                )

    def _follow_values(self, node: onnx.NodeProto) -> None:
        op, result, shapes = node.op_type, node.output[0], self._tracker.shapes
        if op in _KEEPING_VALUES:
            self._origins[result] = self._origin(node.input[0])
        elif op == "Concat":
            is_last = attributes_of(node)["axis"] in (-1, len(shapes[result]) - 1)
            if is_last and all(self._last_size(name) == (1,) for name in node.input):
                self._columns[result] = list(node.input)
        elif op == "ConstantOfShape":
            fill = sympy.Integer(onnx.numpy_helper.to_array(attributes_of(node)["value"]).item())
            self._origins[result] = _Interval(fill, fill)
        elif op == "Range":
            start, _, step = (self._tracker.values[name].item() for name in node.input)
            self._count(result, start, step)
        elif op == "CumSum":
            step, highest = self._interval(node.input[0])
            if step == highest and len(shapes[result]) == 1:
                self._count(
                    result, 0 * step if attributes_of(node).get("exclusive") else step, step
                )
        elif op in ("Add", "Sub", "Mul"):
            self._origins[result] = self._combined(op, *node.input)

    def _count(self, result: str, start: Formula, step: Formula) -> None:
        if step.is_positive:
            (length,) = self._tracker.shapes[result]
            self._origins[result] = _Interval(start, start + (length - 1) * step)

    def _combined(self, op: str, left: str, right: str) -> _Interval:
        """The extremes meet only if the operands vary along different axes."""
        shapes = (reversed(self._tracker.shapes[name]) for name in (left, right))
        if not all(1 in sizes for sizes in zip_longest(*shapes, fillvalue=1)):
            raise Undecided
        a, b = self._interval(left), self._interval(right)
        if op == "Add":
            return _Interval(a.low + b.low, a.high + b.high)
        if op == "Sub":
            return _Interval(a.low - b.high, a.high - b.low)
        if not (a.low.is_nonnegative and b.low.is_nonnegative):
            raise Undecided
        return _Interval(a.low * b.low, a.high * b.high)

    def _origin(self, name: str) -> str | _Interval:
        values = self._tracker.values.get(name)
        if values is not None and (values.size == 1 or (values.size and is_numeric(values))):
            return _Interval(min(values.flat), max(values.flat))
        return self._origins[name]

    def _interval(self, name: str) -> _Interval:
        if isinstance(origin := self._origin(name), str):
            raise Undecided
        return origin

    def _last_size(self, name: str) -> tuple[Formula, ...]:
        return self._tracker.shapes[name][-1:]

    def _require_at_most(self, smaller: Formula, larger: Formula, why: str) -> None:
        room = sympy.expand(larger - smaller)
        terms = room.as_ordered_terms()
        least = -sum(term for term in terms if term.could_extract_minus_sign())
        if sympy.sympify(least).is_Integer:
            self._require(room, f"{room + least} must be at least {least}, {why}")
        else:
            self._require(room, f"{least} must be at most {room + least}, {why}")

    def _require_equal(self, one: Formula, other: Formula, text: str) -> None:
        with contextlib.suppress(Undecided):
            self._require(sympy.expand(one - other), text)
            self._require(sympy.expand(other - one), text)

    def _require(self, value: Formula, text: str, multiple_of: int = 1) -> None:
        if multiple_of > 1 or not value.is_nonnegative:
            condition = Condition(self._terms(value), multiple_of, text)
            self._conditions.setdefault((value, multiple_of), condition)

    def _terms(self, value: Formula) -> tuple[SizeTerm, ...]:
        """A loader knows only sums and products of the inputs' sizes."""
        terms = []
        for term in sympy.expand(value).as_ordered_terms():
            factor, rest = term.as_coeff_Mul()
            powers = {} if rest == 1 else rest.as_powers_dict()
            if not (factor.is_Integer and powers.keys() <= self._symbols):
                raise Undecided
            names = [symbol.name for symbol, power in powers.items() for _ in range(power)]
            terms.append(SizeTerm(int(factor), tuple(names)))
        return tuple(terms)
