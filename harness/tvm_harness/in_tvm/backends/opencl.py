"""Lowers a module for OpenCL, and reads the limits of a device."""

from dataclasses import replace

from tvm.ir.transform import Pass

from tvm_harness.in_tvm.backends.gpu import GpuLowering, GpuReader
from tvm_harness.in_tvm.backends.work_groups import within_work_group
from tvm_harness.wire.jobs import Hardware


class OpenClLowering(GpuLowering):
    def _with_dlight(self, scheduling: Pass) -> Pass:
        return within_work_group(scheduling, self._target)

    @property
    def _tvms_name(self) -> str:
        return "adreno" if "adreno" in self._target.keys else "gpu_generic"


class OpenClReader(GpuReader):
    def describe(self, system: str, threads: int) -> Hardware:
        limits = self._block_limits()
        limits["max_num_threads"] = limits["max_threads_per_block"]
        return replace(super().describe(system, threads), limits=limits)
