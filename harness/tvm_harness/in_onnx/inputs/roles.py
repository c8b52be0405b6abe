"""Recognises masks and position ids by how the graph uses them."""

import re
from collections.abc import Mapping, Sequence

import onnx

from tvm_harness.core.model import InputInfo
from tvm_harness.in_onnx.inputs.readers import Readers
from tvm_harness.inputs.values import Use

# The inputs that take only true and false, and the operators that apply a mask of 0 and 1.
_AS_CONDITION = {("Where", 0), ("Not", 0), ("And", 0), ("And", 1), ("Or", 0), ("Or", 1)}
_SELECTING = {"Mul", "Sub", "Where", "Equal", "ReduceSum", "CumSum", "Shape"}
_BIAS = -1000
_TO_ANGLES = ("MatMul", "Mul", "Einsum")
# A table with fewer rows holds kinds of token, such as BERT's two segments.
_FEWEST_POSITIONS, _USUAL_POSITIONS = 16, 512


class Roles:
    def __init__(
        self, model: onnx.ModelProto, readers: Readers, shapes: Mapping[str, Sequence[int]]
    ) -> None:
        self._model, self._readers, self._input_shapes = model, readers, shapes

    def of(self, info: InputInfo, demands: Sequence[Use]) -> Use | None:
        """`demands` are the other constraints on the input, such as the size of a table."""
        if (not demands or info.dtype == "bool") and self._is_mask(info):
            return Use(0, 1, role="decoder mask" if self._is_decoder(info.name) else "mask")
        if "int" in info.dtype and self._is_position(info.name):
            last = min((use.high for use in demands), default=_USUAL_POSITIONS - 1)
            return Use(0, last, role="positions", start=self._past_length(info.name))
        return None

    def _is_mask(self, info: InputInfo) -> bool:
        """A name alone is not enough for a float, since `masked_image` holds an image."""
        if not self._input_shapes.get(info.name):
            return False
        readers = list(self._readers.of(info.name))
        words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", info.name).lower())
        is_named = any(word.endswith(("mask", "masks")) for word in words)
        if "float" not in info.dtype and is_named:
            return True
        if info.dtype == "bool" or not readers:
            return False
        if any(self._makes_a_bias(node, at) for node, at in readers):
            return True
        if all(
            (node.op_type, at) in _AS_CONDITION for node, at in readers if node.op_type != "Shape"
        ):
            return any(node.op_type != "Shape" for node, _ in readers)
        return is_named and all(
            node.op_type in _SELECTING and node.input[:1] != node.input[1:] for node, _ in readers
        )

    def _makes_a_bias(self, node: onnx.NodeProto, position: int) -> bool:
        """Whether it computes 1 - x, which then becomes a huge negative number or selects one."""
        if (node.op_type, position) != ("Sub", 1) or self._readers.number(node.input[0]) != 1:
            return False
        return any(
            reader.op_type in ("Mul", "Where")
            and any(self._readers.number(n) <= _BIAS for n in reader.input)
            for reader, _ in self._readers.of(node.output[0])
        )

    def _is_decoder(self, mask: str) -> bool:
        """A decoder has a causal mask of its own, or a cache of earlier tokens."""
        (batch, *_), length = self._input_shapes[mask], self._input_shapes[mask][-1]
        tokens = (shape for shape in self._input_shapes.values() if len(shape) == 2)
        has_cache = any(shape[0] == batch and shape[1] < length for shape in tokens)
        return has_cache or any(node.op_type == "Trilu" for node in self._model.graph.node)

    def _is_position(self, name: str) -> bool:
        """It sets a rotation, or picks an embedding that is added to one from a larger table."""
        if len(shape := self._input_shapes.get(name, ())) != 2:
            return False
        if not self._readers.operators_after(name, _TO_ANGLES).isdisjoint(
            ("Sin", "Cos", "RotaryEmbedding")
        ):
            return True
        rows = {other: self._rows_of_table(other) for other in self._input_shapes}
        has_larger = any(rows[o] > rows[name] for o, s in self._input_shapes.items() if s == shape)
        return has_larger and rows[name] >= max(shape[1], _FEWEST_POSITIONS)

    def _rows_of_table(self, name: str) -> int:
        """The rows of the table that it indexes, if the result is added to something."""
        for node, at in self._readers.of(name):
            is_lookup = (node.op_type, at) == ("Gather", 1) and node.input[
                0
            ] in self._readers.constants
            if is_lookup and "Add" in self._readers.operators_after(
                node.output[0], ("DequantizeLinear",)
            ):
                return int(next(iter(self._readers.constants[node.input[0]].dims), 0))
        return 0

    def _past_length(self, positions: str) -> int:
        """A decoder's mask covers the cached tokens as well as the new ones."""
        lengths = [shape[1] for shape in self._input_shapes.values() if len(shape) == 2]
        return max(lengths) - self._input_shapes[positions][1]
