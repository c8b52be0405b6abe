"""Replaces functions such as Exp and Erf, and small powers, with arithmetic that can be vectorized.

Otherwise each element is a call to the C library. TVM's own FastMathTransform has no Sigmoid, and
its results are wrong for infinities and NaNs.
"""

from collections.abc import Callable

import numpy as np
import tvm
import tvm_ffi
from tvm import IRModule, tirx
from tvm.target import Target

from tvm_harness.in_tvm.fast.blocks import nodes_in
from tvm_harness.in_tvm.fast.cpu.barriers import BITS_OF_FLOATS
from tvm_harness.in_tvm.fast.cpu.polynomials import NEED_ROUNDING, POLYNOMIALS, named
from tvm_harness.in_tvm.fast.cpu.registers import vector_unit_of
from tvm_harness.in_tvm.tvm_types import PrimExpr

POWER, _SMALL_POWERS = "tirx.pow", (3, 4)
_EMULATED_FLOATS = ("bfloat", "float8_", "float6_", "float4_")


def vectorize_activations(module: IRModule, target: Target) -> IRModule:
    def replace(call: tvm.ir.Call) -> PrimExpr:
        name = str(getattr(call.op, "name", ""))
        if (
            name in _VECTOR_FORMS
            and str(call.args[0].ty.dtype) in BITS_OF_FLOATS
            and not _has_emulated_floats(call)
        ):
            return _VECTOR_FORMS[name](call.args[0])
        if name not in (*POLYNOMIALS, POWER) or str(call.ty.dtype) != "float32":
            return call
        lacks_rounding = name in NEED_ROUNDING and not vector_unit_of(target).has_fused_multiply_add
        if lacks_rounding or _has_emulated_floats(call):
            return call
        if name in POLYNOMIALS:
            return named(call.args[0], POLYNOMIALS[name])
        base, power = call.args
        if not isinstance(power, tirx.FloatImm) or power.value not in _SMALL_POWERS:
            return call
        return named(base, lambda x: x * x * (x if power.value == 3 else x * x))

    module = module.clone()
    for name, kernel in module.functions_items():
        if isinstance(kernel, tirx.PrimFunc):
            body = tvm_ffi.structural_map(kernel.body, (tvm.ir.Call, replace))
            module[name] = kernel.with_body(body)
    return module


def _has_emulated_floats(expression: PrimExpr) -> bool:
    """TVM's passes for bfloat16 and float8 give wrong results inside a Let."""
    casts = nodes_in(expression, tirx.Cast)
    return any(str(cast.value.ty.dtype).startswith(_EMULATED_FLOATS) for cast in casts)


def _is_nan(x: PrimExpr) -> PrimExpr:
    dtype = BITS_OF_FLOATS[str(x.ty.dtype)]
    infinity = int(np.array(np.inf, str(x.ty.dtype)).view(dtype))
    without_sign = tirx.const(2 ** (tvm.DataType(dtype).bits - 1) - 1, dtype)
    return tirx.bitwise_and(tirx.reinterpret(dtype, x), without_sign) > tirx.const(infinity, dtype)


# The same functions, in forms that TVM can vectorize.
_VECTOR_FORMS: dict[str, Callable[[PrimExpr], PrimExpr]] = {
    "tirx.isnan": _is_nan,
    "tirx.nearbyint": tirx.round,
}
