"""Finds the elements of a model's outputs that depend on a result that ONNX does not define."""

from functools import partial

import numpy as np
import onnx

from tvm_harness.compare.rules import distances, magnitudes_of, widened
from tvm_harness.in_onnx.models.graphs import label_of
from tvm_harness.in_onnx.reference.runtime import ReferenceFailed
from tvm_harness.in_onnx.second_opinion.node_runs import NamedValues, NodeRunner
from tvm_harness.wire.tensors import Tensor, Value

# These compare values, and may either ignore a NaN or pass it on.
_COMPARING = {
    *("Relu", "LeakyRelu", "PRelu", "ThresholdedRelu", "Elu", "Selu", "Celu", "Shrink", "Sign"),
    *("Clip", "HardSigmoid", "HardSwish", "Max", "Min", "ReduceMax", "ReduceMin", "Hardmax"),
    *("ArgMax", "ArgMin", "MaxPool", "GlobalMaxPool", "TopK", "Unique", "NonMaxSuppression"),
    *("QuantizeLinear", "DynamicQuantizeLinear"),
}
# Twice this fits in float16.
_FAR_OUT = 1e4


def undefined_outputs(runner: NodeRunner) -> tuple[str, tuple[Value, ...]]:
    """What is undefined, and a mask for each output. Both are empty if everything is defined.

    Each undefined result is replaced by a low and by a high value, to see which elements change.
    """
    causes = (_cause_at(node, runner.values) for node in runner.model.graph.node)
    if not (first := next(filter(None, causes), "")):
        return "", ()
    plain = runner.outputs_in(runner.values)
    masks: list[Tensor] = [np.array(False)] * len(plain)
    for sign in (-1, 1):
        try:
            values = runner.recomputed(_may_be_undefined, partial(_run_with, runner, sign))
        except ReferenceFailed:
            continue
        masks = list(map(_with_changes, masks, plain, runner.outputs_in(values)))
    return first, tuple(masks)


def _may_be_undefined(node: onnx.NodeProto) -> bool:
    return node.op_type in _COMPARING or node.op_type in ("Cast", "CastLike")


def _cause_at(node: onnx.NodeProto, values: NamedValues) -> str:
    if node.op_type in _COMPARING and any(_nans_in(values.get(n)).any() for n in node.input):
        return f"what {label_of(node)} does with a NaN"
    if _may_be_undefined(node) and _overflows(node, values, values).any():
        return f"what {label_of(node)} does with a value that does not fit its type"
    return ""


def _nans_in(value: Value) -> Tensor:
    is_float = isinstance(value, np.ndarray) and "float" in value.dtype.name
    return np.asarray(is_float and np.isnan(widened(np.asarray(value))))


def _overflows(node: onnx.NodeProto, operands: NamedValues, results: NamedValues) -> Tensor:
    """The elements that a cast from a float to an integer cannot represent."""
    source, result = operands.get(node.input[0]), results.get(node.output[0])
    if not (isinstance(source, np.ndarray) and isinstance(result, np.ndarray)):
        return np.array(False)
    if (
        node.op_type in _COMPARING
        or "float" not in source.dtype.name
        or result.dtype.kind not in "iu"
    ):
        return np.array(False)
    limits, whole = np.iinfo(result.dtype), np.trunc(widened(source))
    return np.asarray(~((whole >= limits.min) & (whole < float(limits.max) + 1)))


def _run_with(
    runner: NodeRunner, sign: int, node: onnx.NodeProto, operands: NamedValues
) -> NamedValues | None:
    if (outside := _overflows(node, operands, runner.values)).any():
        result = np.asarray(runner.by_onnxruntime(node, operands)[node.output[0]])
        return {node.output[0]: np.where(outside, sign > 0, result).astype(result.dtype)}
    with_nans = {n: np.asarray(value) for n, value in operands.items() if _nans_in(value).any()}
    if node.op_type not in _COMPARING or not with_nans:
        return None
    for name, value in with_nans.items():
        # Unequal values, so that an ArgMax of nothing but NaNs changes too.
        far = sign * _FAR_OUT * np.linspace(1, 2, value.size).reshape(value.shape)
        operands[name] = np.where(_nans_in(value), far, widened(value)).astype(value.dtype)
    return runner.by_onnxruntime(node, operands)


def _with_changes(mask: Tensor, plain: Value, other: Value) -> Tensor:
    if not (isinstance(plain, np.ndarray) and isinstance(other, np.ndarray)):
        return mask
    if plain.shape != other.shape or (mask.all() and not mask.ndim):
        return np.array(True)
    # A node that runs alone may round differently, so a change in the last places does not count.
    last_places = 0.0 if plain.dtype.kind in "iubOUS" else 1e-3 * magnitudes_of(plain)
    return np.asarray(mask | (distances(other, plain) > last_places))
