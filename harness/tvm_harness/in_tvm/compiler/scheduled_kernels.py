"""Gives kernels that have schedules what they need from TVM's code generation."""

import math
from collections.abc import Callable

import tvm
import tvm_ffi
from tvm import IRModule, tirx
from tvm.ir.transform import Pass
from tvm.target import Target
from tvm.tirx.compilation_pipeline import register_tir_pipeline

from tvm_harness.wire.build_spec import IS_SCHEDULED, PASS_SETTINGS

_WITH_STACK_BUFFERS = "with_stack_buffers"
# A tile of sums has at most 2 KiB, and TVM may give it the memory of a buffer 16 times as large.
_MOST_STACK_BYTES = 32 * 1024


def settings_for(module: IRModule) -> dict[str, bool]:
    """The settings of TVM's passes that the module's kernels ask for."""
    asked = (function.attrs.get(PASS_SETTINGS, ()) for function in module.functions.values())
    return {str(name): True for names in asked for name in names}


def without_aliases(lowered: IRModule) -> IRModule:
    """State that the one buffer of each shape function has no alias, if kernels have schedules.

    TVM's code generator takes that property from one function for all. Without it, LLVM must
    assume that every store changes a kernel's inputs.
    """
    if not _has_schedules(lowered):
        return lowered
    lowered = lowered.clone()
    for name, function in lowered.functions_items():
        if name.name_hint.startswith("shape_func"):
            lowered[name] = function.with_attr("tirx.noalias", True)
    return lowered


def tir_pipeline_for(module: IRModule, target: Target) -> str:
    """The name of the pipeline that lowers the module's kernels."""
    if target.kind.name != "llvm" or not _has_schedules(module):
        return "default"
    register_tir_pipeline(_WITH_STACK_BUFFERS, _pipeline_with_stack_buffers)
    return _WITH_STACK_BUFFERS


def _has_schedules(module: IRModule) -> bool:
    return any(IS_SCHEDULED in function.attrs for function in module.functions.values())


def _pipeline_with_stack_buffers() -> tuple[Pass, Callable[[], Pass], Callable[[], Pass]]:
    """TVM asks its runtime for every buffer of 1 KiB or more, such as each tile of AVX-512.

    That takes a call for each tile, and LLVM may then store the sums after every term.
    """
    lowering, *last_steps = tirx.get_tir_pipeline("default")
    on_the_stack = tirx.transform.prim_func_pass(_with_stack_buffers, 0, "KeepBuffersOnTheStack")
    return tvm.transform.Sequential([lowering, on_the_stack]), *last_steps


def _with_stack_buffers(kernel: tirx.PrimFunc, *_: object) -> tirx.PrimFunc:
    if IS_SCHEDULED not in kernel.attrs:
        return kernel
    return kernel.with_body(tvm_ffi.structural_map(kernel.body, (tirx.AllocBuffer, _on_the_stack)))


def _on_the_stack(allocation: tirx.AllocBuffer) -> tirx.AllocBuffer:
    buffer = allocation.buffer
    if not all(isinstance(size, tirx.IntImm) for size in buffer.shape):
        return allocation
    size = math.prod(map(int, buffer.shape)) * tvm.DataType(str(buffer.dtype)).itemsize
    if not 0 < size <= _MOST_STACK_BYTES:
        return allocation
    annotations = {**allocation.annotations, "disable_lower_builtin": tirx.const(True, "bool")}
    return tirx.AllocBuffer(buffer, annotations)
