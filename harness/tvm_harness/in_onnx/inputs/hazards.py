"""Finds where a run has undefined behaviour in ONNX, so that two correct builds may differ."""

import re
from collections.abc import Mapping

import numpy as np
import onnx

from tvm_harness.compare.rules import magnitudes_of, widened
from tvm_harness.in_onnx.allowance.roundings import TensorFacts, terms_of
from tvm_harness.in_onnx.models.graphs import reads
from tvm_harness.wire.tensors import Value

_LARGEST_HALF = 65504
_MEANS = re.compile(r"ReduceMean|(Global)?AveragePool|Mean")
_SQUARES = re.compile(r"ReduceL2|(Global)?LpPool|LRN|(Instance|MeanVariance|Lp)Normalization")
# The factor by which a partial sum is assumed to exceed the final sum.
_PARTIAL_SUMS = 4


def overflows(graph: onnx.GraphProto, values: Mapping[str, Value]) -> dict[str, str]:
    """Each tensor in which finite values become infinite or do not fit its type, with that type."""
    tensors = {n: v for n, v in values.items() if isinstance(v, np.ndarray) and v.size}
    special = {
        n for n, v in tensors.items() if "float" in v.dtype.name and not np.isfinite(v).all()
    }
    found = {}
    for node in graph.node:
        if node.op_type == "Constant":
            continue
        for name in node.output:
            if name not in tensors:
                continue
            dtype, source = tensors[name].dtype, tensors.get(next(iter(node.input), ""))
            if name in special and special.isdisjoint(reads(node)):
                found[name] = dtype.name
            elif node.op_type.startswith("Cast") and dtype.kind in "iu" and source is not None:
                limits, whole = np.iinfo(dtype), np.trunc(widened(source[source == source]))
                is_outside = (whole < limits.min).any() or (whole > limits.max).any()
                if "float" in source.dtype.name and (is_outside or whole.size < source.size):
                    found[name] = dtype.name
    return found


def inner_sums(graph: onnx.GraphProto, values: Mapping[str, Value]) -> dict[str, float]:
    """For each float16 result, the largest internal sum of its operator, relative to float16's
    range.

    onnxruntime accumulates in float32, so it does not overflow where a float16 accumulator would.
    """

    def known(name: str) -> TensorFacts:
        value = values.get(name)
        if not isinstance(value, np.ndarray):
            return TensorFacts()
        return TensorFacts(value.dtype.name, value.shape, value)

    shares = {}
    for node in graph.node:
        if not node.input:
            continue
        operands, result = [known(name) for name in node.input], known(node.output[0])
        if result.dtype != "float16" or result.value is None or operands[0].value is None:
            continue
        largest = _PARTIAL_SUMS * magnitudes_of(result.value).max(initial=0.0)
        if power := 2 if _SQUARES.fullmatch(node.op_type) else bool(_MEANS.fullmatch(node.op_type)):
            peak = magnitudes_of(operands[0].value).max(initial=0.0)
            largest = terms_of(node, operands, result) * peak**power
        shares[node.output[0]] = float(largest) / _LARGEST_HALF
    return shares
