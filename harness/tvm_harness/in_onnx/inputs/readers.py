"""Finds the nodes that read a tensor's values, and the constants that they combine it with."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import onnx

_KEEP_VALUES = {"Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"}
_KEEP_VALUES |= {"Slice", "Expand", "Tile", "Split", "Gather"}


class Readers:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.constants = {tensor.name: tensor for tensor in model.graph.initializer}
        self._by_tensor = defaultdict[str, list[tuple[onnx.NodeProto, int]]](list)
        for node in model.graph.node:
            for position, name in enumerate(node.input):
                self._by_tensor[name].append((node, position))
            if node.op_type == "Constant" and node.attribute[0].HasField("t"):
                self.constants[node.output[0]] = node.attribute[0].t

    def of(self, name: str) -> Iterator[tuple[onnx.NodeProto, int]]:
        """The nodes that read this tensor, directly or through nodes that only move its values."""
        seen, waiting = {name}, [iter(self._by_tensor[name])]
        while waiting:
            node, position = next(waiting[-1], (None, 0))
            if node is None:
                waiting.pop()
            elif node.op_type == "Concat" or (node.op_type in _KEEP_VALUES and position == 0):
                fresh = [output for output in node.output if output not in seen]
                seen.update(fresh)
                waiting.append(iter([pair for output in fresh for pair in self._by_tensor[output]]))
            else:
                yield node, position

    def operators_after(self, name: str, through: Sequence[str]) -> set[str]:
        """The operators that read its values, directly or through the given operators."""
        found, seen, waiting = set[str](), {name}, [name]
        while waiting:
            for node, _ in self.of(waiting.pop()):
                found.add(node.op_type)
                if node.op_type in through and node.output[0] not in seen:
                    seen.add(node.output[0])
                    waiting.append(node.output[0])
        return found

    def number(self, name: str) -> float:
        """The value of a scalar constant, or else NaN."""
        tensor = self.constants.get(name)
        if tensor is None or math.prod(tensor.dims) != 1 or tensor.external_data:
            return math.nan
        value = onnx.numpy_helper.to_array(tensor).item()
        return math.nan if isinstance(value, str | bytes | complex) else float(value)
