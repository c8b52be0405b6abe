"""Explains a failed broadcast, and traces it to a node of the ONNX graph."""

import re
from collections.abc import Sequence

from tvm_harness.core.graph import Graph, Node
from tvm_harness.wire.words import format_shape
from tvm_harness.wire.worker_errors import Broadcast

Shape = Sequence[int | None]
_ONNX_NAMES = {
    "add": ("Add", "Sum"),
    "subtract": ("Sub",),
    "multiply": ("Mul",),
    "divide": ("Div",),
    "power": ("Pow",),
    "maximum": ("Max",),
    "minimum": ("Min",),
    "less_equal": ("LessOrEqual",),
    "greater_equal": ("GreaterOrEqual",),
}


def describe_broadcast(broadcast: Broadcast) -> str:
    pairs = list(zip(broadcast.shapes, broadcast.layouts, strict=True))
    text = f"cannot broadcast {' and '.join(format_shape(_laid_out(*pair)) for pair in pairs)}"
    first, second = broadcast.shapes
    for offset, sizes in enumerate(zip(reversed(first), reversed(second), strict=False), 1):
        if sizes[0] != sizes[1] and not {1, None} & set(sizes):
            places = f"dimension {len(first) - offset} of the first is {sizes[0]}"
            other_place = f"dimension {len(second) - offset} of the second is {sizes[1]}"
            return f"{text}: {places}, and {other_place}"
    for (shape, layout), (other, _) in (pairs, pairs[::-1]):
        if block := re.search(r"(\d+)([a-z])", layout):
            axis = ord(block[2]) - ord("a")
            size = ([1] * len(shape) + list(other))[-len(shape) :][axis]
            split = f"dimension {axis} of {format_shape(shape)} is in blocks of {block[1]}"
            return f"{text}: {split}, and in {format_shape(other)} it is {size} and is not"
    return text


def trace_broadcast(broadcast: Broadcast, graph: Graph) -> list[Node]:
    """The candidate nodes: those with exactly these shapes, or else those with two different
    shapes.
    """
    name = broadcast.operator.removeprefix("relax.").removeprefix("logical_")
    ops = [op.lower() for op in _ONNX_NAMES.get(name, (name,))]
    exact, broadcasting = [], []
    for node in graph.nodes:
        if node.op.lower() not in ops:
            continue
        shapes = [graph.tensors[n].shape for n in node.inputs[-2:] if n in graph.tensors]
        if len(shapes) == 2 and all(map(_fits, broadcast.shapes, shapes)):
            exact.append(node)
        elif len(set(shapes)) > 1:
            broadcasting.append(node)
    # The algebraic passes create the failing call from a node next to a MatMul.
    near = {n for node in graph.nodes if node.op == "MatMul" for n in node.inputs + node.outputs}
    return exact or [node for node in broadcasting if near.intersection(node.inputs + node.outputs)]


def _fits(seen: Shape, real: Shape) -> bool:
    return len(seen) == len(real) and all(a in (None, b) for a, b in zip(seen, real, strict=True))


def _laid_out(shape: Shape, layout: str) -> Shape:
    if not layout:
        return shape
    blocks = {axis.upper(): int(size) for size, axis in re.findall(r"(\d+)([a-z])", layout)}
    sizes = {chr(ord("A") + axis): size for axis, size in enumerate(shape)}
    return [
        int(block) if block else (size := sizes.get(axis)) and -(-size // blocks.get(axis, 1))
        for block, axis in re.findall(r"(\d*)([A-Za-z])", layout)
    ]
