"""Calls a kernel that is written in TVMScript, because no tensor expression can state its loops."""

import math

import tvm
from tvm import relax

from tvm_harness.in_tvm.fast.patterns import NEVER_FUSED, PATTERN
from tvm_harness.in_tvm.tvm_types import Size
from tvm_harness.wire.build_spec import IS_SCHEDULED


def around_axis(sizes: list[Size], axis: int) -> list[Size]:
    """The three sizes of a tensor whose axes before this one, and those after it, are joined."""
    return [math.prod(sizes[:axis]), sizes[axis], math.prod(sizes[axis + 1 :])]


def call_script(
    builder: relax.BlockBuilder,
    name: str,
    text: str,
    operands: list[relax.Expr],
    types: list[relax.TensorType],
) -> list[relax.Expr]:
    """Scratch space must be a result too: TVM cannot size a buffer whose indices are data."""
    attributes = {PATTERN: NEVER_FUSED, IS_SCHEDULED: True, "tirx.noalias": True}
    kernel = builder.add_func(tvm.script.from_source(text).with_attrs(attributes), name)
    results = builder.emit(relax.call_tir(kernel, operands, types))
    if len(types) == 1:
        return [results]
    return [builder.emit(results[n]) for n in range(len(types))]
