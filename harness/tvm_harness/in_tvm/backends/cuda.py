"""Lowers a module for CUDA, and reads what an NVIDIA GPU has."""

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module

import tvm
from tvm import IRModule
from tvm.ir.transform import Pass
from tvm.runtime import Module
from tvm.tirx import PrimFunc

from tvm_harness.in_tvm.backends import cuda_runtime
from tvm_harness.in_tvm.backends.cuda_graphs import REWRITE_GRAPHS, with_cuda_graphs
from tvm_harness.in_tvm.backends.gpu import GpuLowering, GpuReader
from tvm_harness.in_tvm.backends.offloading import offload
from tvm_harness.in_tvm.compiler.tracing import Trace
from tvm_harness.in_tvm.fast.blocks import all_blocks
from tvm_harness.wire.build_options import CUDA_GRAPH
from tvm_harness.wire.build_spec import IS_SCHEDULED, OWN_FORM, SCHEDULING
from tvm_harness.wire.jobs import Hardware, Memory
from tvm_harness.wire.worker_errors import JobError


class CudaLowering(GpuLowering):
    def before_legalising(self, module: IRModule, trace: Trace) -> IRModule:
        return offload(module, self._target, trace)

    def _with_dlight(self, scheduling: Pass) -> Pass:
        simplest = tvm.transform.module_pass(self._with_simplest_schedules, 0, SCHEDULING)
        return tvm.transform.Sequential([simplest, scheduling])

    def _with_simplest_schedules(self, module: IRModule, _: object) -> IRModule:
        """DLight's other rules can fail on a kernel of `fast` that is left without a schedule."""
        module = module.clone()
        for name, kernel in module.functions_items():
            if not isinstance(kernel, PrimFunc) or IS_SCHEDULED in kernel.attrs:
                continue
            marks = [kernel.attrs, *(block.annotations for block in all_blocks(kernel))]
            if any(OWN_FORM in each for each in marks):
                rule = import_module("tvm.s_tir.dlight.gpu").Fallback()
                schedule = rule.apply(kernel, self._target, False)
                module[name] = schedule.mod["main"].with_attr(IS_SCHEDULED, True)
        return module

    def _last_passes(self) -> list[Pass]:
        passes = super()._last_passes()
        if CUDA_GRAPH.name not in self._pipeline.options:
            return passes
        ours = tvm.transform.module_pass(lambda m, _: with_cuda_graphs(m), 0, REWRITE_GRAPHS)
        return [ours if each.info.name == REWRITE_GRAPHS else each for each in passes]

    @property
    def _tvms_name(self) -> str:
        return "cuda"


class CudaReader(GpuReader):
    _IF_NOT_FOUND = (
        f"{GpuReader._IF_NOT_FOUND}, and use `tvm-harness serve`, "
        "since TVM's own server loses the GPU beside PyTorch"
    )

    def describe(self, system: str, threads: int) -> Hardware:
        return replace(
            super().describe(system, threads),
            arch=f"sm_{self._device.compute_version.replace('.', '')}",
            gpu_bytes=int(self._device.total_global_memory or 0),
            # The level `fast` reads the multiprocessors from this.
            model=f"{int(self._device.multi_processor_count)}sm",
            limits=self._block_limits() | {"thread_warp_size": int(self._device.warp_size)},
        )

    def memory(self, load_probe: Callable[[], Module]) -> Memory | None:
        counted = str(load_probe()["gpu_memory"]()).split()
        if not counted:
            return None
        now = int(counted[0])
        peak = int(counted[1])
        return Memory(now, peak, allocated=now)

    def _problem_of_this_machine(self) -> JobError | None:
        return cuda_runtime.first_problem()
