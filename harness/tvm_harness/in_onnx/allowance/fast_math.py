"""The extra error of a GPU's functions, as bounded by the PTX manual or OpenCL's specification."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx

from tvm_harness.compare.rules import magnitudes_of
from tvm_harness.in_onnx.allowance.roundings import NoiseSize, Rounding, TensorFacts

# div.approx and ex2.approx are off by two units in the last place. For lg2.approx this error is
# absolute.
_TWO_PLACES = 2.0**-22
_SINE = 2.0**-20.5
_TANH = 2.0**-11
_OF_RESULTS = {
    **dict.fromkeys(("Div", "Reciprocal", "Sqrt"), NoiseSize(_TWO_PLACES)),
    **dict.fromkeys(("Sin", "Cos"), NoiseSize(0, _SINE)),
    **dict.fromkeys(("Log", "Softplus"), NoiseSize(_TWO_PLACES, 2 * _TWO_PLACES)),
    **dict.fromkeys(("Tanh", "Mish"), NoiseSize(_TANH)),
}
_OF_OPERANDS = {
    "Tan": NoiseSize(0, _SINE),
    "Pow": NoiseSize(_TWO_PLACES),
    "QuantizeLinear": NoiseSize(_TWO_PLACES),
}
_LARGEST_EXPONENT = 128
# OpenCL's bounds for float32, in units in the last place. A composite has the sum of its parts.
_OPENCL_PLACES = {
    **dict.fromkeys(("Div", "Reciprocal", "QuantizeLinear"), 2.5),
    **dict.fromkeys(("Sqrt", "Exp", "Log"), 3),
    **dict.fromkeys(("Sin", "Cos", "Asin", "Acos", "Sinh", "Cosh", "Asinh", "Acosh"), 4),
    **dict.fromkeys(("Tan", "Tanh", "Atan", "Atanh"), 5),
    **dict.fromkeys(("Sigmoid", "Softplus", "Softmax"), 6),
    **dict.fromkeys(("Pow", "Erf", "Gelu"), 16),
}
_LAST_PLACE = {"float32": 2.0**-23, "float16": 2.0**-10}


def _with_fast_math(
    usual: Rounding, node: onnx.NodeProto, operands: Sequence[TensorFacts], result: TensorFacts
) -> Rounding:
    """This does not excuse Pow's NaN for a negative base, which is not a rounding error."""
    op = node.op_type
    is_float32 = bool(operands) and operands[0].dtype in ("float32", "float16", "bfloat16")
    if not is_float32 or not result.is_live or _divides_exactly(op, operands):
        return usual
    of_result = _OF_RESULTS.get(op)
    if op == "Gelu" and any(attribute.s == b"tanh" for attribute in node.attribute):
        of_result = NoiseSize(_TANH, _TANH)
    elif op == "Pow":
        # Pow is ex2(y * lg2(x)), so the product's absolute error becomes a relative error of the
        # result.
        of_result = NoiseSize(_TWO_PLACES * (1 + _largest_exponent(result)))
    shaken = dict(usual.operands)
    if first := _larger(shaken.get(0), _OF_OPERANDS.get(op)):
        shaken[0] = first
    return Rounding(shaken, _larger(usual.results, of_result))


def _with_opencl_math(
    usual: Rounding, node: onnx.NodeProto, operands: Sequence[TensorFacts], result: TensorFacts
) -> Rounding:
    """TVM does not ask OpenCL for a correctly rounded division or square root."""
    op, dtype = node.op_type, operands[0].dtype if operands else ""
    if op not in _OPENCL_PLACES or dtype not in _LAST_PLACE:
        return usual
    if not result.is_live or _divides_exactly(op, operands):
        return usual
    # Most of the bounds for float16 are half of those for float32, or less.
    size = NoiseSize(_OPENCL_PLACES[op] * _LAST_PLACE[dtype] / (2 if dtype == "float16" else 1))
    if op == "QuantizeLinear":
        return Rounding({0: _larger(usual.operands.get(0), size) or size}, usual.results)
    return Rounding(usual.operands, _larger(usual.results, size))


def _divides_exactly(op: str, operands: Sequence[TensorFacts]) -> bool:
    if op not in ("Div", "QuantizeLinear") or (divisor := operands[1]).value is None:
        return False
    return not divisor.is_live and bool((np.frexp(magnitudes_of(divisor.value))[0] == 0.5).all())


def _largest_exponent(result: TensorFacts) -> int:
    if result.value is None:
        return _LARGEST_EXPONENT
    return int(np.abs(np.frexp(magnitudes_of(result.value))[1]).max(initial=0))


def _larger(one: NoiseSize | None, other: NoiseSize | None) -> NoiseSize | None:
    if one is None or other is None:
        return one or other
    return NoiseSize(max(one.share, other.share), max(one.amount, other.amount))


# For each value of `Arithmetic.functions` that is not exact.
EXTRA_ERRORS = {"fast-math": _with_fast_math, "opencl": _with_opencl_math}
