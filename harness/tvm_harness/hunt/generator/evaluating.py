"""Computes every tensor of a graph, and rejects a graph that is invalid or cannot be checked."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tvm_harness.compare.spread import tensors_in
from tvm_harness.hunt.generator.graph_spec import GraphSpec, InvalidGraph, NodeSpec, schema_of
from tvm_harness.hunt.generator.legality import is_legal
from tvm_harness.in_onnx.reference.runtime import ReferenceFailed, open_session, run_session
from tvm_harness.wire.tensors import Tensor, Value

MAX_ELEMENTS = 4096
# Well below the maximum of each type, so that intermediate values in an operator cannot overflow.
_LARGEST, _LARGEST_HALF = 1e4, 200.0
_DTYPES = {"bool", "float16", "float32", "float64"}
_DTYPES |= {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_MAY_OVERFLOW = {
    *("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Pow", "PRelu", "MatMul", "Einsum", "CumSum"),
    *("ReduceSum", "ReduceProd", "ReduceL1", "ReduceSumSquare", "ScatterElements", "ScatterND"),
}


def evaluate(spec: GraphSpec) -> dict[str, Value]:
    settings = spec.settings
    if not spec.calls or not all(map(_is_plain, spec.leaves.values())):
        raise InvalidGraph("it has no node, or a tensor that is too large or of a rare type")
    if not set(spec.made).issuperset(spec.outputs):
        raise InvalidGraph("no node makes one of its outputs")
    # Use fixed sizes, so that ONNX's checker compares its inferred shapes with the real ones.
    whole = replace(spec, outputs=tuple(spec.made), symbols={})
    values = {**spec.leaves, **dict(zip(whole.outputs, outputs_of(whole), strict=True))}
    for name in values:
        if name in settings:
            continue
        if not all(_is_plain(each) and _is_well_scaled(each) for each in tensors_in(values[name])):
            raise InvalidGraph(f"{name} is too large, or not finite")
    for call in spec.calls:
        if not is_legal(call, spec.opset, values):
            raise InvalidGraph(f"the specification forbids this {call.op}")
        if call.op in _MAY_OVERFLOW and _overflows(call, spec.opset, values):
            raise InvalidGraph(f"this {call.op} overflows an integer, which ONNX does not define")
    held = {"Optional", "SequenceEmpty"}
    names = (n for call in spec.calls if call.op not in held for n in call.outputs if n)
    plain = tuple(name for name in names if isinstance(values[name], np.ndarray))
    _check(replace(whole, outputs=plain).model(values))
    if spec.symbols:
        if _has_open_rank(spec):
            raise InvalidGraph("the rank of a tensor depends on a symbolic size")
        _check(spec.model(values))
        outputs_of(_at_other_sizes(spec))
    return values


def outputs_of(spec: GraphSpec) -> list[Value]:
    try:
        return run_session(open_session(spec.model(), Path(), is_quiet=True), spec.feeds)
    except ReferenceFailed as refused:
        raise InvalidGraph(f"onnxruntime rejects it: {refused}") from None


def stretched(value: Tensor, axis: int, size: int) -> Tensor:
    """Resize one axis, by truncating or repeating its values."""
    if not value.shape[axis]:
        return value
    return np.take(value, np.arange(size), axis, mode="wrap")


def _overflows(call: NodeSpec, opset: int, values: dict[str, Any]) -> bool:
    """Whether the node gives another result in float64. An integer quotient is truncated."""
    if (result := values[call.outputs[0]]).dtype.kind not in "iu":
        return False
    kind = schema_of(call.op, opset).outputs[0].type_str
    operands = {f"x{n}": (formal, values[name]) for n, formal, name in call.formals(opset)}
    leaves = {
        n: v.astype(np.float64) if f.type_str == kind else v for n, (f, v) in operands.items()
    }
    inputs = tuple(name and f"x{n}" for n, name in enumerate(call.inputs))
    wide = GraphSpec(opset, (replace(call, inputs=inputs, outputs=("y",)),), leaves, outputs=("y",))
    return not np.array_equal(np.trunc(np.asarray(outputs_of(wide)[0])), result)


def _check(model: onnx.ModelProto) -> None:
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise InvalidGraph(f"ONNX's checker rejects it: {error}") from None


def _has_open_rank(spec: GraphSpec) -> bool:
    symbolic = spec.reached_from(spec.symbols)
    return any(
        call.op == "Squeeze" and call.inputs[0] in symbolic
        for call in spec.calls
        if not (call.attributes or any(call.inputs[1:]))
    )


def _at_other_sizes(spec: GraphSpec) -> GraphSpec:
    """Double each symbolic size.

    A graph that works at only one size is not a valid symbolic graph.
    """
    leaves = dict(spec.leaves)
    for name, axes in spec.symbols.items():
        for axis in axes:
            leaves[name] = stretched(leaves[name], axis, 2 * leaves[name].shape[axis])
    return spec.with_leaves(leaves)


def _is_plain(tensor: Tensor) -> bool:
    return tensor.size <= MAX_ELEMENTS and tensor.dtype.name in _DTYPES


def _is_well_scaled(tensor: Tensor) -> bool:
    largest = _LARGEST_HALF if tensor.dtype == np.float16 else _LARGEST
    return bool((np.abs(tensor.astype(np.float64)) <= largest).all())
