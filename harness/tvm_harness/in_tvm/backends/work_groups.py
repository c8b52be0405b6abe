"""Keeps DLight's kernels within an OpenCL device's largest work group."""

import math

import tvm
from tvm import IRModule, tirx
from tvm.ir.transform import Pass, PassContext
from tvm.s_tir import dlight
from tvm.target import Target
from tvm.tirx import PrimFunc

from tvm_harness.in_tvm.fast.blocks import nodes_in
from tvm_harness.wire.build_spec import SCHEDULING


def within_work_group(scheduling: Pass, target: Target) -> Pass:
    """Most of DLight's rules choose a size without reading the target. Its fallback reads it."""
    limit = int(target.attrs["max_threads_per_block"])

    def schedule(module: IRModule, _: PassContext) -> IRModule:
        scheduled = scheduling(module.clone())
        too_large = {
            name: module[name]
            for name, kernel in scheduled.functions_items()
            if isinstance(kernel, tirx.PrimFunc) and _work_group_of(kernel) > limit
        }
        fallback = dlight.ApplyDefaultSchedule(dlight.gpu.Fallback())
        scheduled.update(fallback(tvm.IRModule(too_large)))
        return scheduled

    return tvm.transform.module_pass(schedule, opt_level=0, name=SCHEDULING)


def _work_group_of(kernel: PrimFunc) -> int:
    sizes = dict[str, int]()
    for loop in nodes_in(kernel.body, tirx.For):
        axis = "" if loop.thread_binding is None else str(loop.thread_binding.thread_tag)
        if axis.startswith("threadIdx") and isinstance(loop.extent, tirx.IntImm):
            sizes[axis] = max(sizes.get(axis, 1), int(loop.extent))
    return math.prod(sizes.values())
