"""Applies to a scheduled kernel what TVM's schedule primitives cannot express."""

import tvm
import tvm_ffi
from tvm import tirx
from tvm.tirx import PrimFunc

from tvm_harness.in_tvm.fast.blocks import all_blocks, with_body
from tvm_harness.in_tvm.fast.cpu.loops import INDEPENDENT_ROWS
from tvm_harness.in_tvm.fast.cpu.prefetching import with_prefetch
from tvm_harness.in_tvm.fast.cpu.single_rows import with_a_loop_for_one_row
from tvm_harness.in_tvm.fast.cpu.transposition import with_shuffles
from tvm_harness.in_tvm.fast.cpu.whole_vectors import with_whole_vectors
from tvm_harness.wire.build_spec import IS_FOR_A_CPU


def finished_for_a_cpu(kernel: PrimFunc) -> PrimFunc:
    kernel = _for_any_alignment(kernel)
    for rewrite in (_with_threads, with_prefetch, with_a_loop_for_one_row, with_shuffles):
        kernel = with_body(kernel, tvm_ffi.structural_map(kernel.body, (tirx.For, rewrite)))
    return with_whole_vectors(kernel).with_attr(IS_FOR_A_CPU, True)


def _with_threads(loop: tirx.For) -> tirx.For:
    if INDEPENDENT_ROWS not in loop.annotations:
        return loop
    return tirx.For(loop.loop_var, loop.min, loop.extent, tirx.ForKind.PARALLEL, loop.body)


def _for_any_alignment(kernel: PrimFunc) -> PrimFunc:
    """TVM assumes that arguments are aligned to 64 bytes, so a numpy array would crash a vector."""
    views = (view for block in all_blocks(kernel) for view in block.match_buffers)
    if any(view.buffer.data_alignment > 1 for view in views):
        return kernel  # one of TVM's tensor intrinsics, or a user's kernel, needs the alignment
    unaligned = {
        old: tirx.decl_buffer(old.shape, old.dtype, old.name, data_alignment=1, layout=old.layout)
        for old in kernel.params
        if isinstance(old.ty, tirx.buffer.BufferType) and not old.strides
    }
    return tvm_ffi.structural_map(kernel, (tvm.ir.Var, lambda var: unaligned.get(var, var)))
