"""Keeps the operators of a fused kernel apart, so that each gives what it gives at level 2.

Inlining joins operators into one expression. TVM would then simplify `(x + c) - c` to `x`, and
LLVM would fuse a product into the next sum, and assume that no integer wraps. So the result of
each operator gets a bitwise or with a zero that neither compiler can see.
"""

import itertools
from functools import partial

import numpy as np
import tvm
import tvm_ffi
from tvm import tirx
from tvm.tirx import PrimFunc

from tvm_harness.in_tvm.fast.blocks import (
    LOAD,
    has_blocks,
    is_reduction,
    with_body,
    writes_a_parameter,
)
from tvm_harness.in_tvm.fast.cpu.tiled_sums import STAGED
from tvm_harness.in_tvm.tvm_types import PrimExpr, SBlock

BARRIER_CALL, _FENCE = "tirx.call_llvm_pure_intrin", "llvm.arithmetic.fence"
_OPAQUE_CALLS = ("tirx.nearbyint", "tirx.round")
BITS_OF_FLOATS = {"float16": "uint16", "float32": "uint32", "float64": "uint64"}
_INTEGERS = tuple(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64))
_TYPES_WITH_BARRIERS = ("bool", *_INTEGERS, *BITS_OF_FLOATS)


def with_barriers(kernel: PrimFunc) -> PrimFunc:
    """The kernel keeps its blocks and loops, so a schedule's trace applies to it as before."""
    # Each block has its own zero, since LLVM learns the value of one that reaches a condition.
    numbers = itertools.count(1)

    def guard(block: SBlock) -> SBlock:
        if not (_computes(block) and can_be_inlined(block)) or _is_opaque(block.body.value):
            return block
        if writes_a_parameter(kernel, block):
            return block
        add_barrier = partial(_with_zero, _hidden_zero(next(numbers)))
        return tvm_ffi.structural_map(block, (type(block.body), add_barrier))

    if not has_blocks(kernel):
        return kernel
    return with_body(kernel, tvm_ffi.structural_map(kernel.body, (type(kernel.body.block), guard)))


def can_be_inlined(block: SBlock) -> bool:
    """TVM emulates bfloat16 and float8 with passes that a barrier would break."""
    if is_reduction(block) or STAGED in block.annotations or not hasattr(block.body, "indices"):
        return False
    return not _computes(block) or str(block.body.value.ty.dtype) in _TYPES_WITH_BARRIERS


def _computes(block: SBlock) -> bool:
    """False for a block that only moves elements, as a transposition does."""
    return hasattr(block.body, "indices") and not isinstance(block.body.value, LOAD)


def _is_opaque(value: PrimExpr) -> bool:
    """Whether neither compiler has a rule that joins it with the next operator."""
    if str(value.ty.dtype) not in BITS_OF_FLOATS:
        return False
    if isinstance(value, tvm.ir.Call):
        return value.op.name in _OPAQUE_CALLS
    return isinstance(value, tirx.Cast | tirx.Min | tirx.Max)


def _hidden_zero(number: int) -> PrimExpr:
    """LLVM computes it once, outside every loop. It would see through a fence around 0 itself."""
    fenced = tirx.call_llvm_pure_intrin("float32", _FENCE, tirx.const(number, "float32"))
    return tirx.reinterpret("int32", fenced) - int(np.float32(number).view(np.int32))


def _with_zero(zero: PrimExpr, store: tirx.BufferStore) -> tirx.BufferStore:
    value = store.value
    dtype = str(store.value.ty.dtype)
    if dtype == "bool":
        value = tirx.bitwise_or(value, tirx.NE(zero, tirx.const(0, "int32")))
    elif dtype in _INTEGERS:
        value = tirx.bitwise_or(value, zero.astype(dtype))
    else:
        bits = tirx.reinterpret(BITS_OF_FLOATS[dtype], value)
        value = tirx.reinterpret(dtype, tirx.bitwise_or(bits, zero.astype(BITS_OF_FLOATS[dtype])))
    return tirx.BufferStore(store.buffer, value, store.indices)
