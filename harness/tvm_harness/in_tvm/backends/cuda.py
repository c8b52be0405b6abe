"""Lowers a module for CUDA, and reads what an NVIDIA GPU has."""

from collections.abc import Callable
from dataclasses import replace

from tvm import IRModule
from tvm.runtime import Module

from tvm_harness.in_tvm.backends import cuda_runtime
from tvm_harness.in_tvm.backends.gpu import GpuLowering, GpuReader
from tvm_harness.in_tvm.backends.offloading import offload
from tvm_harness.in_tvm.compiler.tracing import Trace
from tvm_harness.wire.jobs import Hardware, Memory
from tvm_harness.wire.worker_errors import JobError


class CudaLowering(GpuLowering):
    def before_legalising(self, module: IRModule, trace: Trace) -> IRModule:
        return offload(module, self._target, trace)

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
