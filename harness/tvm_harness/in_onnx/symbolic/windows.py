"""Finds the smallest input for which every convolution and pool has a result."""

import onnx

from tvm_harness.in_onnx.models.graphs import attributes_of
from tvm_harness.in_onnx.symbolic.formulas import Formula
from tvm_harness.in_onnx.symbolic.tracking import SizeTracker

# The fewest results along an axis. onnxruntime lets a pool give none.
_FEWEST = {"Conv": 1, "MaxPool": 0, "AveragePool": 0, "LpPool": 0}


def least_sizes(graph: onnx.GraphProto, tracker: SizeTracker) -> dict[Formula, int]:
    """By the inputs' symbols. With less, TVM would try to allocate a negative size."""
    least: dict[Formula, int] = {}
    for node in reversed(graph.node):
        attributes = attributes_of(node) if node.op_type in _FEWEST else None
        if attributes is None or attributes.get("ceil_mode"):
            continue
        image, *weights = (tracker.shapes.get(name, ()) for name in node.input)
        kernel = attributes.get("kernel_shape") or (weights[0][2:] if weights else ())
        result, count = tracker.shapes.get(node.output[0], ()), len(kernel)
        is_padded_to_fit = attributes.get("auto_pad", b"").startswith(b"SAME")
        if is_padded_to_fit or not len(image) == len(result) == count + 2:
            continue
        pads = attributes.get("pads", [0] * 2 * count)
        strides, dilations = (
            attributes.get(name, [1] * count) for name in ("strides", "dilations")
        )
        for axis, (size, made) in enumerate(zip(image[2:], result[2:], strict=True)):
            results = max(least.get(made, 0), _FEWEST[node.op_type])
            window = (kernel[axis] - 1) * dilations[axis] + 1 - pads[axis] - pads[axis + count]
            if not getattr(window, "free_symbols", None):
                least[size] = max(least.get(size, 0), int((results - 1) * strides[axis] + window))
    return {symbol: least[symbol] for symbol in tracker.input_symbols if least.get(symbol)}
