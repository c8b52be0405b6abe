"""The rounding error of each operator, as the noise to add to its inputs and outputs."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from tvm_harness.compare.rules import magnitudes_of, widened
from tvm_harness.in_onnx.models.graphs import attributes_of
from tvm_harness.wire.tensors import Tensor


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Wide types get the noise of four roundings, because both sides round and use different libraries.
# Narrow types get that of one, or their allowances would hide real faults.
UNITS = {"float64": 2.0**-51, "float32": 2.0**-22, "float16": 2.0**-11, "bfloat16": 2.0**-8}
NARROW = ("float16", "bfloat16")
# ONNX's attributes are float32, and so are the constants in many float64 functions.
_FLOAT32_CONSTANT = 2.0**-26
_USUAL_TERMS = 1024

# An operator that is in none of these tables is treated as a long sum with cancellation.
_STEPS = _words("Round Floor Ceil Sign Mod Hardmax ThresholdedRelu TopK NonMaxSuppression")
_EXACT = _STEPS | _words(
    """Abs Neg Relu Clip Min Max Where Identity Dropout Constant ConstantOfShape EyeLike OneHot
    Reshape Flatten Squeeze Unsqueeze Transpose Slice Split Concat Expand Tile Pad Trilu Compress
    Gather GatherElements GatherND Scatter ScatterElements ScatterND TensorScatter CenterCropPad
    DepthToSpace SpaceToDepth ReverseSequence Unique MaxPool GlobalMaxPool MaxUnpool MaxRoiPool
    ReduceMax ReduceMin If Loop Scan SequenceAt ConcatFromSequence OptionalGetElement BitCast
    RandomNormal RandomUniform RandomNormalLike RandomUniformLike Bernoulli"""
)
# IEEE 754 defines exactly one correct result for these.
_BASIC: dict[str, Callable[..., Any]] = {
    **{"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide},
    **{"Sqrt": np.sqrt, "Reciprocal": np.reciprocal, "Cast": lambda x: x},
    "CastLike": lambda x, _: x,
}
_FUNCTIONS = _words("Pow Softsign LeakyRelu PRelu Shrink Range Acos Asin Atan DequantizeLinear")
# These apply range reduction to their input, which rounds it.
_REDUCED = _words("Exp Sin Cos Tan Sinh Cosh Sigmoid Swish")
# These have an absolute error of this many units even for a small result, because of cancellation.
_CANCELLING = {
    **dict.fromkeys(_words("Tanh Erf Softplus Elu Celu HardSigmoid Sinh Asinh Acosh Atanh"), 1),
    **{"Selu": 2, "HardSwish": 2, "Gelu": 2, "Mish": 8},
}
# The same, but only because of the polynomials that onnxruntime uses for float32.
_POLYNOMIAL = {"Sigmoid": 1, "Sin": 1, "Cos": 1, "Log": 1, "Swish": 16}
# In float16, the exponential inside these overflows once the sigmoid is below 2^-16.
_HALF_CUTOFF = {"Sigmoid": 2.0**-16, "Swish": 2.0**-12}
# Each library reaches a magnitude of 1 at its own input, and may miss or exceed it by a rounding.
_SATURATING = _words("Tanh Erf Sigmoid")
_RANKING = _words("TopK ArgMax ArgMin Hardmax NonMaxSuppression")
_PRODUCTS = _words("Conv ConvTranspose MatMul Gemm Einsum")
_ALONG_AXES = re.compile(r"Reduce\w+|\w+Pool|CumSum|\w+Normalization|(Log)?Softmax|Sum|Mean")
# ONNX specifies that these accumulate in float32, whatever their input type is.
_STASHED = _words("LayerNormalization GroupNormalization RMSNormalization")
_QUANTISING = re.compile(r"(Dynamic)?Quantize\w+|Q[A-Z]\w+")


@dataclass(frozen=True)
class TensorFacts:
    """What is known about a tensor. In a subgraph, its value is never known."""

    dtype: str = ""
    shape: tuple[int, ...] | None = None
    value: Tensor | None = None
    # Whether it depends on the values of the model's inputs.
    is_live: bool = False
    # Whether it contains noise, and how many discontinuous operators the noise has passed through.
    is_noisy: bool = False
    steps: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape or ())


@dataclass(frozen=True)
class NoiseSize:
    """Uniform noise with this maximum relative size and this maximum absolute size."""

    share: float
    amount: float = 0.0


@dataclass(frozen=True)
class Rounding:
    operands: dict[int, NoiseSize] = field(default_factory=dict)
    results: NoiseSize | None = None


def picks_a_step(node: onnx.NodeProto, result: TensorFacts) -> bool:
    """Whether it is discontinuous: the last bit of an input can change its result by a lot."""
    is_whole = result.dtype not in UNITS and node.op_type not in ("Shape", "Size")
    return is_whole or node.op_type in _STEPS or bool(_QUANTISING.fullmatch(node.op_type))


def saturates(node: onnx.NodeProto) -> bool:
    return node.op_type in _SATURATING


def ranks(node: onnx.NodeProto) -> bool:
    return node.op_type in _RANKING


def rounding_of(
    node: onnx.NodeProto,
    operands: Sequence[TensorFacts],
    result: TensorFacts,
    narrowed_to: str | None,
) -> Rounding:
    op = node.op_type
    floats = [place for place, operand in enumerate(operands) if operand.dtype in UNITS]
    is_quantiser = bool(_QUANTISING.fullmatch(op))
    dtype = operands[floats[0]].dtype if is_quantiser and floats else result.dtype
    is_narrowed = dtype == "float32" and narrowed_to is not None and result.is_live
    dtype = str(narrowed_to) if is_narrowed else dtype
    if dtype not in UNITS or _only_moves(node):
        return Rounding()
    if not is_narrowed and _is_certain(node, operands, result, dtype):
        return Rounding()
    unit = UNITS[dtype]
    if op in ("QuantizeLinear", "DynamicQuantizeLinear"):
        return Rounding({0: NoiseSize(unit)} if 0 in floats else {})
    if op in _BASIC:
        return Rounding(
            dict.fromkeys(floats if is_narrowed else (), NoiseSize(unit)), NoiseSize(unit)
        )
    if op in _FUNCTIONS | _REDUCED or op in _CANCELLING | _POLYNOMIAL:
        return _of_function(op, max(unit, _FLOAT32_CONSTANT), is_narrowed)
    if op in ("Resize", "Upsample", "GridSample", "RoiAlign"):
        return _of_interpolation(operands[0], unit)
    return _of_sum(node, operands, result, unit)


def _only_moves(node: onnx.NodeProto) -> bool:
    texts = {attribute.name: attribute.s for attribute in node.attribute}
    if node.op_type in ("Resize", "Upsample"):
        return bool(texts.get("mode", b"nearest") == b"nearest")
    return node.op_type in _EXACT and texts.get("reduction") not in (b"add", b"mul")


def _is_certain(
    node: onnx.NodeProto, operands: Sequence[TensorFacts], result: TensorFacts, dtype: str
) -> bool:
    """Whether every correct build gives exactly this result, so that ties can be checked."""
    op, values = node.op_type, [operand.value for operand in operands if operand.dtype]
    if op in ("Cast", "CastLike") and UNITS.get(operands[0].dtype, 0.0) >= UNITS[dtype]:
        return True
    if any(operand.is_noisy for operand in operands):
        return False
    if not result.is_live and dtype not in NARROW:
        # These operators compute sizes, and noise in a size would break the model.
        return op in _BASIC or op == "DequantizeLinear" or result.size <= 8
    if result.value is None or any(value is None for value in values):
        return False
    with np.errstate(all="ignore"):
        wide, exact = (
            [widened(value) for value in values if value is not None],
            widened(result.value),
        )
        if op == "QuantizeLinear":
            return bool((np.frexp(wide[1])[0] == 0.5).all())
        if op in _BASIC and dtype != "float64":
            return bool(np.array_equal(_BASIC[op](*wide), exact, equal_nan=True))
        is_sum = op in _BASIC or op in _PRODUCTS or op in ("ReduceSum", "CumSum", "Sum", "Range")
        is_small = float(magnitudes_of(exact).max(initial=0.0)) * UNITS[dtype] < 0.25
        return is_sum and is_small and all((each == each.round()).all() for each in (*wide, exact))


def _of_function(op: str, unit: float, is_narrowed: bool) -> Rounding:
    amount = _CANCELLING.get(op, 0) * unit + _POLYNOMIAL.get(op, 0) * min(unit, UNITS["float32"])
    amount += _HALF_CUTOFF.get(op, 0) * (unit == UNITS["float16"])
    is_reduced = op in _REDUCED or (is_narrowed and op != "DequantizeLinear")
    return Rounding({0: NoiseSize(unit)} if is_reduced else {}, NoiseSize(unit, amount))


def _of_interpolation(source: TensorFacts, unit: float) -> Rounding:
    """An error in a coordinate's last bit mixes in that fraction of a neighbour, which may be
    large.
    """
    peak = 1.0 if source.value is None else magnitudes_of(source.value).max(initial=0.0)
    extent = max((source.shape or ())[2:], default=_USUAL_TERMS)
    return Rounding({0: NoiseSize(2 * unit)}, NoiseSize(unit, UNITS["float32"] * extent / 2 * peak))


def _of_sum(
    node: onnx.NodeProto, operands: Sequence[TensorFacts], result: TensorFacts, unit: float
) -> Rounding:
    """A sum's error grows with the square root of its length.

    Noise on its terms reveals cancellation.
    """
    op, terms = node.op_type, terms_of(node, operands, result)
    floats = [place for place, operand in enumerate(operands) if operand.dtype in UNITS]
    adding = min(unit, UNITS["float32"]) if op in _STASHED else unit
    share = max(unit, adding * math.sqrt(terms) / 2)
    if op in _PRODUCTS:
        if unit <= UNITS["float32"]:
            # A network has these in every layer, so too much noise here would hide real faults.
            repeated = math.prod(_share_repeated(operand) for operand in operands[:2])
            share = max(unit, share / 2, unit * repeated * terms / 32)
        # Noise on one factor is enough, and the weights are the larger factor.
        weights = next((p for p in (1, 0) if p in floats[:2] and not operands[p].is_live), 1)
        return Rounding({p: NoiseSize(share) for p in floats if p != weights}, NoiseSize(share))
    if _ALONG_AXES.fullmatch(op):
        # Equal terms all round in the same direction, so their error grows linearly with the
        # length.
        bias = min(unit, UNITS["float32"]) * _share_repeated(operands[0]) * terms / 32
        if op.endswith("Softmax") or op == "ReduceLogSumExp":
            amount = 0.0 if op == "Softmax" else max(share, bias)
            return Rounding({0: NoiseSize(unit)}, NoiseSize(max(share, bias), amount))
        scales = dict.fromkeys(floats, NoiseSize(share if op in ("Sum", "Mean") else unit))
        return Rounding(scales | {0: NoiseSize(max(share, bias))}, NoiseSize(max(share, bias)))
    if result.dtype not in UNITS:
        return Rounding(dict.fromkeys(floats[:1], NoiseSize(share)))
    typical = 1.0
    if result.value is not None and result.value.size:
        typical = float(np.sqrt(np.mean(magnitudes_of(result.value) ** 2)))
    share = max(share, _FLOAT32_CONSTANT)
    return Rounding({0: NoiseSize(share)} if 0 in floats else {}, NoiseSize(share, share * typical))


def terms_of(node: onnx.NodeProto, operands: Sequence[TensorFacts], result: TensorFacts) -> float:
    op, stated = node.op_type, attributes_of(node)
    if op in ("Sum", "Mean") or (op == "BatchNormalization" and not stated.get("training_mode")):
        return len(operands)
    if op in ("Conv", "ConvTranspose") and (weights := operands[1]).shape:
        return weights.size / max(weights.shape[op == "ConvTranspose"], 1)
    if "kernel_shape" in stated and op.endswith("Pool"):
        return float(math.prod(stated["kernel_shape"]))
    if not operands or operands[0].shape is None or result.shape is None:
        return _USUAL_TERMS
    shape, size, outputs = operands[0].shape or (1,), operands[0].size, max(result.size, 1)
    if op == "MatMul":
        return shape[-1]
    if op in ("Gemm", "Einsum") and len(operands) > 1:
        return math.sqrt(size * operands[1].size / outputs)
    if op.startswith(("Reduce", "Global", "Einsum")):
        return size / outputs
    if op.endswith("Softmax") or op in ("LayerNormalization", "RMSNormalization"):
        return float(math.prod(shape[stated.get("axis", -1) :]))
    if op.endswith("Normalization"):
        return math.prod(shape[1:]) / max(stated.get("num_groups", (*shape, 1)[1]), 1)
    rows = [o.size / max(o.shape[0], 1) for o in operands[1:] if o.shape and not o.is_live]
    return max(*shape, *rows, 1)


def _share_repeated(operand: TensorFacts) -> float:
    if operand.value is None or operand.value.size < 2:
        return 0.0
    flat = operand.value.ravel()
    return float(np.mean((flat[1:] == flat[:-1]) & (flat[1:] != 0)))
