"""The rules of ONNX's specification that neither its checker nor onnxruntime enforces.

They also reject nodes whose result is unspecified, where two correct answers could differ.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import helper

from tvm_harness.hunt.generator.graph_spec import NodeSpec, schema_of
from tvm_harness.wire.tensors import Tensor, Value

# Takes a node's inputs, with None for one that is left out, its attributes, and its first output.
Rule = Callable[[Sequence[Any], Mapping[str, Any], Any], bool]
_MAX_INPUTS = 5
NEGATIVE_AXES_SINCE = 11
# Matches the start of an input's description in the schema.
_AT_MOST_A_VECTOR = re.compile(r"(\(?optional\)?,? |an? )*(scalar|1-?d|rank 1)\b", re.IGNORECASE)
# The specification does not say how these round an integer.
_ONLY_FOR_FLOATS = {
    *("ReduceMean", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp"),
    *("Erf", "Resize", "Upsample", "Shrink", "Gemm"),
}


def is_legal(call: NodeSpec, opset: int, values: Mapping[str, Any]) -> bool:
    inputs: list[Any] = [*map(values.get, call.inputs), *[None] * _MAX_INPUTS]
    if call.op in _ONLY_FOR_FLOATS and inputs[0].dtype.kind != "f":
        return False
    if not (_has_its_opsets_modes(call, opset) and _has_the_stated_ranks(call, opset, values)):
        return False
    if opset < NEGATIVE_AXES_SINCE and _counts_from_the_end(call, opset, values):
        return False
    rule = _RULES.get("Reduce" if call.op.startswith("Reduce") else call.op)
    return rule is None or bool(rule(inputs, call.attributes, values[call.outputs[0]]))


def _has_its_opsets_modes(call: NodeSpec, opset: int) -> bool:
    """onnxruntime also accepts modes that only later opsets define."""
    schema = schema_of(call.op, opset)
    return all(
        mode in f"{schema.attributes[name].description} {schema.doc}"
        for name, mode in call.attributes.items()
        if isinstance(mode, str) and name != "equation"
    )


def _counts_from_the_end(call: NodeSpec, opset: int, values: Mapping[str, Any]) -> bool:
    given = {formal.name: values[name] for _, formal, name in call.formals(opset)}
    given |= call.attributes
    return any(np.any(np.less(given.get(name, 0), 0)) for name in ("axis", "axes", "indices"))


def _has_the_stated_ranks(call: NodeSpec, opset: int, values: Mapping[str, Any]) -> bool:
    return all(
        np.ndim(values[name]) < 2
        for _, formal, name in call.formals(opset)
        if _AT_MOST_A_VECTOR.match(formal.description)
    )


def _spread_to(shape: Sequence[int], *values: Value) -> bool:
    """Unidirectional broadcasting."""
    shapes = (value.shape for value in values if isinstance(value, np.ndarray))
    return all(
        len(own) <= len(shape)
        and all(a in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False))
        for own in shapes
    )


def _have_rank(rank: int, *values: Value) -> bool:
    return all(value.ndim == rank for value in values if isinstance(value, np.ndarray))


def _fits(value: Tensor, dtype: np.dtype[Any]) -> bool:
    """Casting a float to an integer type that cannot hold it is undefined."""
    if value.dtype.kind != "f" or dtype.kind not in "iu":
        return True
    wide, ends = value.astype(np.float64), np.iinfo(dtype)
    return bool(((wide >= ends.min) & (wide <= float(ends.max))).all())


def _reduce(x: Sequence[Any], given: Mapping[str, Any], _: Any) -> bool:
    axes = given.get("axes", ()) if x[1] is None else x[1].ravel()
    if not x[0].ndim or not _have_rank(1, x[1]):
        return not len(axes)
    return len({axis % x[0].ndim for axis in axes}) == len(axes)


def _slice(x: Sequence[Any], given: Mapping[str, Any], y: Any) -> bool:
    return _have_rank(1, *x[1:]) and _reduce([x[0], x[3]], given, y)


def _pad(x: Sequence[Any], given: Mapping[str, Any], _: Any) -> bool:
    pads = np.reshape(given.get("pads", x[1]), (2, -1))
    sizes = np.array(x[0].shape)[slice(None) if x[3] is None else x[3]]
    if given.get("mode", "constant") == "constant":
        return _have_rank(0, x[2]) and bool((np.minimum(pads, 0).sum(0) + sizes > 0).all())
    most = {"reflect": sizes - 1, "wrap": sizes}.get(given["mode"], np.inf)
    return _have_rank(0, x[2]) and bool(((pads >= 0) & (pads <= most)).all())


def _window(x: Sequence[Any], given: Mapping[str, Any], _: Any) -> bool:
    """The window fits at least once."""
    spatial = np.array(x[0].shape[2:])
    kernel = np.array(given["kernel_shape"] if x[1] is None else x[1].shape[2:])
    span = (kernel - 1) * given.get("dilations", 1) + 1
    pads = np.reshape(given.get("pads", [0, 0] * len(spatial)), (2, -1)).sum(0)
    automatic = given.get("auto_pad", "NOTSET")
    if automatic != "NOTSET" and ("pads" in given or given.get("ceil_mode")):
        return False
    return automatic.startswith("SAME") or bool((spatial + pads >= span).all())


def _transposed_window(x: Sequence[Any], given: Mapping[str, Any], _: Any) -> bool:
    steps = np.maximum(given.get("strides", 1), given.get("dilations", 1))
    is_padded_twice = given.get("auto_pad", "NOTSET") != "NOTSET" and "pads" in given
    return not is_padded_twice and bool(np.all(given.get("output_padding", 0) < steps))


def _elements(x: Sequence[Any], given: Mapping[str, Any], _: Any) -> bool:
    axis = given.get("axis", 0) % x[0].ndim
    sizes = enumerate(zip(x[1].shape, x[0].shape, strict=True))
    return all(place == axis or own <= size for place, (own, size) in sizes)


def _scatter_elements(x: Sequence[Any], given: Mapping[str, Any], y: Any) -> bool:
    axis = given.get("axis", 0)
    is_distinct = bool(np.diff(np.sort(x[1] % x[0].shape[axis], axis), axis=axis).all())
    return _elements(x, given, y) and _is_settled(x[0], given, is_distinct)


def _scatter_nd(x: Sequence[Any], given: Mapping[str, Any], _: Any) -> bool:
    rows = x[1].reshape(-1, x[1].shape[-1]) % x[0].shape[: x[1].shape[-1]]
    return _is_settled(x[0], given, len(np.unique(rows, axis=0)) == len(rows))


def _is_settled(data: Tensor, given: Mapping[str, Any], is_distinct: bool) -> bool:
    """Writing to one index twice needs a reduction, and no reduction is defined for booleans."""
    return is_distinct if given.get("reduction", "none") == "none" else data.dtype.kind != "b"


def _power(x: Sequence[Any], *_: Any) -> bool:
    return x[0].dtype.kind == "f" or (x[1].dtype.kind != "f" and bool((x[1] >= 0).all()))


def _quantised(x: Sequence[Any], given: Mapping[str, Any], _: Any) -> bool:
    is_per_axis = x[1].ndim == 1 and x[0].ndim > 1 and x[1].size == x[0].shape[given.get("axis", 1)]
    return (x[1].ndim == 0 or is_per_axis) and (x[2] is None or x[2].shape == x[1].shape)


def _by_channel(least_rank: int) -> Rule:
    return lambda x, *_: x[0].ndim >= least_rank and _have_rank(1, *x[1:])


_RULES: dict[str, Rule] = {
    "PRelu": lambda x, *_: _spread_to(x[0].shape, x[1]),
    "Gemm": lambda x, _, y: _spread_to(y.shape, x[2]) and _have_rank(2, *x[:2]),
    "LayerNormalization": lambda x, *_: _spread_to(x[0].shape, *x[1:]),
    "RMSNormalization": lambda x, a, _: _spread_to(x[0].shape[a.get("axis", -1) :], x[1]),
    "BatchNormalization": _by_channel(2),
    "InstanceNormalization": _by_channel(3),
    "GroupNormalization": _by_channel(3),
    "Clip": lambda x, *_: _have_rank(0, *x[1:]),
    "Dropout": lambda x, *_: _have_rank(0, *x[1:]) and not x[2],
    "Range": lambda x, *_: _have_rank(0, *x),
    "CumSum": lambda x, *_: _have_rank(0, x[1]),
    "Trilu": lambda x, *_: _have_rank(0, x[1]),
    "TopK": lambda x, a, _: _have_rank(1, x[1]) and a.get("sorted", 1) == 1,
    "Cast": lambda x, a, _: _fits(x[0], helper.tensor_dtype_to_np_dtype(a["to"])),
    "CastLike": lambda x, *_: _fits(x[0], x[1].dtype),
    "BitShift": lambda x, *_: (x[1] < 8 * x[1].itemsize).all(),
    "Pow": _power,
    "Reduce": _reduce,
    "Slice": _slice,
    "Pad": _pad,
    "ConvTranspose": _transposed_window,
    "GatherElements": _elements,
    "ScatterND": _scatter_nd,
    **dict.fromkeys(("ScatterElements", "Scatter"), _scatter_elements),
    **dict.fromkeys(("Div", "Mod"), lambda x, *_: x[1].all()),
    **dict.fromkeys(("Conv", "MaxPool", "AveragePool", "LpPool"), _window),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _quantised),
    **dict.fromkeys(
        ("Reshape", "Expand", "Tile", "Squeeze", "Unsqueeze", "Split"),
        lambda x, *_: _have_rank(1, x[1]),
    ),
    **dict.fromkeys(
        ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool", "LRN"), lambda x, *_: x[0].ndim > 2
    ),
}
