"""Finds the quantized operands of a matrix product, and multiplies them as 16-bit integers.

The importer widens them to 32 bits and subtracts their zero points, which needs 9 bits. TVM's own
8-bit intrinsics cannot hold that, and the one for CPUs without VNNI saturates.
"""

import tvm
from tvm import relax, s_tir

from tvm_harness.in_tvm.fast.calls import operator_of, stored_values

_KERNEL_HEAD = """
@T.prim_func(s_tir=True)
def products(
    A: T.Buffer((2,), "int16", align=1, offset_factor=1),
    B: T.Buffer(({lanes}, 2), "int16", align=1, offset_factor=1),
    C: T.Buffer(({lanes},), "int32", align=1, offset_factor=1, scope="local"),
):
    with T.sblock("root"):
        T.reads(C[0:{lanes}], A[0:2], B[0:{lanes}, 0:2])
        T.writes(C[0:{lanes}])
"""
_AS_LOOPS = """
        for i, k in T.grid({lanes}, 2):
            with T.sblock("update"):
                vi, vk = T.axis.remap("SR", [i, k])
                C[vi] = C[vi] + T.cast(A[vk], "int32") * T.cast(B[vi, vk], "int32")
"""
# LLVM turns this into one pmaddwd, or into one vpdpwssd where the CPU has VNNI.
_AS_VECTORS = """
        pair = T.broadcast(T.reinterpret("int32", A.vload([0], "int16x2")), {lanes})
        left = T.cast(T.reinterpret("int16x{halves}", pair), "int32x{halves}")
        both = left * T.cast(B.vload([0, 0], "int16x{halves}"), "int32x{halves}")
        C[T.ramp(0, 1, {lanes})] += T.Shuffle([both], {even}) + T.Shuffle([both], {odd})
"""


def pair_intrinsic(lanes: int) -> str:
    """Register the tensor intrinsic that adds two products to each lane, and return its name."""
    name = f"fast_dot_{lanes}x2_int16"
    if s_tir.TensorIntrin.get(name, allow_missing=True) is None:
        even, odd = (list(range(first, 2 * lanes, 2)) for first in (0, 1))
        sizes = {"lanes": lanes, "halves": 2 * lanes, "even": even, "odd": odd}
        texts = ((_KERNEL_HEAD + body).format(**sizes) for body in (_AS_LOOPS, _AS_VECTORS))
        s_tir.TensorIntrin.register(name, *map(tvm.script.from_source, texts))
    return name


def fits_16_bits(builder: relax.BlockBuilder, operand: relax.Expr) -> bool:
    # The lowest value is excluded, because the sum of two of its squares overflows.
    return _largest_magnitude(builder, operand, depth=4) < 2**15


def _largest_magnitude(builder: relax.BlockBuilder, operand: relax.Expr, depth: int) -> float:
    if str(operand.ty.dtype) in ("int8", "uint8"):
        return 255
    if str(operand.ty.dtype) != "int32" or depth == 0:
        return float("inf")
    if (values := stored_values(operand)) is not None:
        return max(-int(values.min(initial=0)), int(values.max(initial=0)))
    call = builder.lookup_binding(operand)
    if operator_of(call) not in ("relax.astype", "relax.expand_dims", "relax.subtract"):
        return float("inf")
    return sum(_largest_magnitude(builder, each, depth - 1) for each in call.args)
