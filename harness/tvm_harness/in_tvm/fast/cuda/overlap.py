"""Lets each kernel start while the one before it is still running, from sm_90 on.

This is CUDA's programmatic dependent launch. A kernel first waits until the earlier one has
finished, so only the cost of launching it is hidden.
"""

import tvm_ffi
from tvm import IRModule, tirx
from tvm.target import Target

from tvm_harness.in_tvm.fast.cuda.hardware import gpu_of
from tvm_harness.in_tvm.fast.cuda.launches import is_grid, kernels_of_grids

# TVM spells it like this.
_DEPENDENT_LAUNCH = "tirx.use_programtic_dependent_launch"
_WAIT = "fast_wait_for_earlier_kernels"
# With `__restrict__`, nvcc takes an input for constant, and may load from it before the wait.
_WAIT_SOURCE = f"""
#define __restrict__
__forceinline__ __device__ void {_WAIT}() {{
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
}}
"""


def overlap_launches(module: IRModule, target: Target) -> IRModule:
    if not gpu_of(target).has_dependent_launches:
        return module
    module = module.clone()
    for name, kernel in kernels_of_grids(module):
        body = tvm_ffi.structural_map(kernel.body, (tirx.For, _with_wait))
        attrs = {"tirx.kernel_launch_params": [_DEPENDENT_LAUNCH]}
        module[name] = kernel.with_body(body).with_attrs(attrs)
    return module


def _with_wait(loop: tirx.For) -> tirx.For:
    if not is_grid(loop):
        return loop
    wait = tirx.Evaluate(tirx.call_intrin("", "tirx.cuda.func_call", _WAIT, _WAIT_SOURCE))
    return tirx.For(
        loop.loop_var,
        loop.min,
        loop.extent,
        loop.kind,
        tirx.SeqStmt([wait, loop.body]),
        loop.thread_binding,
        loop.annotations,
    )
