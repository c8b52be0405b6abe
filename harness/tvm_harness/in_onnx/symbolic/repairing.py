"""Rewrites a graph's shape arithmetic in the few forms whose sizes TVM's importer can follow.

The importer treats the length of a Range as unrelated to any other size, forgets a size that
goes through Reshape, Cast or Where, and cannot always cancel the factors of a `-1`.
"""

import contextlib
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx
import sympy

from tvm_harness.in_onnx.models.graphs import (
    all_names,
    declare,
    drop_unused,
    freeze_defaults,
    unused_name,
)
from tvm_harness.in_onnx.models.loading import load_model
from tvm_harness.in_onnx.models.saving import save_model
from tvm_harness.in_onnx.symbolic.formulas import Formula, Undecided, is_numeric, numbers
from tvm_harness.in_onnx.symbolic.tracking import WHOLE_TYPES, SizeTracker
from tvm_harness.wire.build_spec import Shapes
from tvm_harness.workers.reference import jobs

_INT64 = onnx.TensorProto.INT64
# The inputs at which TVM takes a list of symbolic sizes. Anywhere else, it needs a tensor.
_TAKING_SIZES = {
    *(("Reshape", 1), ("Expand", 1), ("ConstantOfShape", 0), ("Resize", 3)),
    *(("Slice", 1), ("Slice", 2)),
}


def repair(job: jobs.RepairSizes) -> jobs.Repaired | None:
    model = load_model(job.model.file)
    freeze_defaults(model)
    shapes, equal = job.model.shapes, dict[str, str]()
    while True:
        declare(model, shapes)
        tracker = SizeTracker(model)
        found = (_as_substitution(tracker, *pair) for pair in tracker.equalities)
        if (substitution := next(filter(None, found), None)) is None:
            break
        shapes = {n: tuple(_replaced(d, *substitution) for d in s) for n, s in shapes.items()}
        equal = {name: str(_replaced(size, *substitution)) for name, size in equal.items()}
        equal[substitution[0]] = substitution[1]
    if not (_Rewriter(model.graph, tracker).run() or equal):
        return None
    save_model(model, job.model.file.parent, job.output)
    return jobs.Repaired(Shapes(shapes), equal)


def _as_substitution(tracker: SizeTracker, *pair: Formula) -> tuple[str, str] | None:
    """An input's symbol, and the sum of other symbols that it must equal.

    TVM reads a size's name from left to right, so only a plain sum is safe there.
    """
    symbols = [each for each in tracker.input_symbols if each.name.isidentifier()]
    for symbol in reversed(symbols):
        if symbol not in pair:
            continue
        other = pair[1] if symbol == pair[0] else pair[0]
        terms = other.as_ordered_terms()
        is_sum = all(term in symbols or (term.is_Integer and term > 0) for term in terms)
        if is_sum and other.free_symbols and symbol not in terms:
            return symbol.name, " + ".join(map(str, terms))
    return None


def _replaced(size: int | str, name: str, formula: str) -> int | str:
    if not isinstance(size, str):
        return size
    terms = [term.strip() for term in size.split("+")]
    if name not in terms:
        return size
    return " + ".join(formula if term == name else term for term in terms)


class _Rewriter:
    def __init__(self, graph: onnx.GraphProto, tracker: SizeTracker) -> None:
        self._graph, self._tracker = graph, tracker
        self._taken = all_names(graph)
        self._nodes: list[onnx.NodeProto] = []
        # The names of the tensors that were added, so that each is added once.
        self._added: dict[object, str] = {}

    def run(self) -> bool:
        """Return whether any symbolic size is now stated anew."""
        own = {"Range": self._range, "Flatten": self._flatten, "Slice": self._slice}
        own |= dict.fromkeys(("Reshape", "Expand"), self._with_its_own_shape)
        for original in self._graph.node:
            node = onnx.NodeProto()
            node.CopyFrom(original)
            if not node.domain and node.op_type != "Shape":
                self._restate_inputs(node)
                with contextlib.suppress(Undecided):
                    if node.op_type in own and node.output[0] in self._tracker.shapes:
                        own[node.op_type](node, original)
            self._nodes.append(node)
        del self._graph.node[:]
        self._graph.node.extend(self._nodes)
        drop_unused(self._graph)
        added = set(self._added.values())
        return any(node.op_type == "Shape" and node.output[0] in added for node in self._graph.node)

    def _restate_inputs(self, node: onnx.NodeProto) -> None:
        tracker = self._tracker
        for place, name in enumerate(node.input):
            is_computed = name in tracker.values and name not in tracker.constants
            if not is_computed or tracker.types[name] not in WHOLE_TYPES:
                continue
            values = tracker.values[name]
            if not self._can_state(values.flat):
                continue
            if (node.op_type, place) in _TAKING_SIZES and tracker.types[name] == _INT64:
                node.input[place] = self._sizes(list(values.flat))
            else:
                node.input[place] = self._tensor(values, tracker.types[name])

    def _with_its_own_shape(self, node: onnx.NodeProto, original: onnx.NodeProto) -> None:
        """Give a Reshape or an Expand the whole shape of its result, with no `-1` or `0`."""
        shape = self._result_shape(original)
        if 0 in shape or original.input[1] not in self._tracker.values:
            raise Undecided
        node.input[1] = self._sizes(shape)
        self._allow_zero(node)

    def _flatten(self, node: onnx.NodeProto, original: onnx.NodeProto) -> None:
        shape = self._result_shape(original)
        if not is_numeric(shape):
            _become(node, "Reshape", node.input[0], self._sizes(shape))
            self._allow_zero(node)

    def _allow_zero(self, node: onnx.NodeProto) -> None:
        """Without this attribute, a symbolic size of zero would mean the input's size."""
        if node.op_type == "Reshape" and self._tracker.opset >= 14:
            del node.attribute[:]
            node.attribute.append(onnx.helper.make_attribute("allowzero", 1))

    def _slice(self, node: onnx.NodeProto, original: onnx.NodeProto) -> None:
        spans = self._tracker.spans(original)
        axes, starts, ends = zip(*spans, strict=True)
        if not self._can_state([*starts, *ends]):
            raise Undecided
        operands = (self._sizes(starts), self._sizes(ends), self._constant(axes))
        _become(node, "Slice", node.input[0], *operands)

    def _range(self, node: onnx.NodeProto, original: onnx.NodeProto) -> None:
        """Count with a running sum of ones, whose length TVM knows."""
        tracker, shape = self._tracker, self._result_shape(original)
        start, _, step = (tracker.values.get(name) for name in original.input)
        if start is None or step is None or is_numeric(shape) or not self._can_state(start.flat):
            raise Undecided
        fill = onnx.numpy_helper.from_array(numbers(step).reshape(1))
        steps = self._add("ConstantOfShape", self._sizes(shape), value=fill)
        counted = self._add("CumSum", steps, self._constant(0), exclusive=1)
        if start.item() != 0:
            counted = self._add("Add", counted, self._tensor(start, _INT64))
        _become(node, "Cast", counted, to=tracker.types[node.output[0]])

    def _result_shape(self, node: onnx.NodeProto) -> Sequence[Formula]:
        """It must follow from the tensors before the node."""
        shape, sources = self._tracker.shapes[node.output[0]], self._tracker.sources
        is_its_own = any(sources.get(size, ("",))[0] == node.output[0] for size in shape)
        if is_its_own or not self._can_state(shape):
            raise Undecided
        return shape

    def _can_state(self, sizes: Any) -> bool:
        """A symbol that occurs only inside an input's sum cannot be read from any shape."""
        return all(size.free_symbols <= self._tracker.sources.keys() for size in sizes)

    def _tensor(self, values: Any, element: int) -> str:
        if is_numeric(values):
            return self._constant(numbers(values), element)
        # Only a Gather turns sizes into a tensor in every supported TVM.
        places = self._constant(range(values.size))
        tensor = self._add("Gather", self._sizes(list(values.flat)), places)
        if values.ndim != 1:
            tensor = self._add("Reshape", tensor, self._constant(values.shape))
        return tensor if element == _INT64 else self._add("Cast", tensor, to=element)

    def _sizes(self, sizes: Sequence[Formula]) -> str:
        if is_numeric(sizes):
            return self._constant(numbers(sizes))
        return self._add("Concat", *map(self._one_size, sizes), axis=0)

    def _one_size(self, size: Formula) -> str:
        if size.is_Integer:
            return self._constant([int(size)])
        if self._tracker.opset < 13:
            return self._add("Unsqueeze", self._scalar(size), axes=[0])
        return self._add("Unsqueeze", self._scalar(size), self._constant([0]))

    def _scalar(self, size: Formula) -> str:
        if size.is_Integer:
            return self._constant(int(size))
        if size.is_Symbol:
            tensor, axis = self._tracker.sources[size]
            return self._add("Gather", self._add("Shape", tensor), self._constant(axis))
        if isinstance(size, sympy.floor):
            return self._add("Div", *map(self._scalar, size.args[0].together().as_numer_denom()))
        if size.is_Pow:
            return reduce(partial(self._add, "Mul"), [self._scalar(size.base)] * int(size.exp))
        parts = size.as_ordered_terms() if size.is_Add else size.as_ordered_factors()
        return reduce(partial(self._add, "Add" if size.is_Add else "Mul"), map(self._scalar, parts))

    def _constant(self, values: Any, element: int = _INT64) -> str:
        array = np.asarray(values, onnx.helper.tensor_dtype_to_np_dtype(element))
        key = (element, array.shape, array.tobytes())
        if key not in self._added:
            self._added[key] = name = unused_name(f"size_{len(self._added)}", self._taken)
            tensor = onnx.numpy_helper.from_array(array)
            self._nodes.append(onnx.helper.make_node("Constant", [], [name], value=tensor))
        return self._added[key]

    def _add(self, op: str, *inputs: str, **attributes: Any) -> str:
        key = (op, inputs, repr(attributes))
        if key not in self._added:
            self._added[key] = name = unused_name(f"size_{len(self._added)}", self._taken)
            self._nodes.append(onnx.helper.make_node(op, inputs, [name], name, **attributes))
        return self._added[key]


def _become(node: onnx.NodeProto, op: str, *inputs: str, **attributes: Any) -> None:
    node.CopyFrom(onnx.helper.make_node(op, inputs, node.output, node.name, **attributes))
