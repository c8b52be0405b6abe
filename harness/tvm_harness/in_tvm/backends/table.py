"""Pairs each kind of target with its lowering and the reader of its device."""

from tvm.runtime import Device
from tvm.target import Target

from tvm_harness.in_tvm.backends.base import DeviceReader, Lowering
from tvm_harness.in_tvm.backends.cpu import CpuLowering, CpuReader
from tvm_harness.in_tvm.backends.cuda import CudaLowering, CudaReader
from tvm_harness.in_tvm.backends.gpu import GpuLowering, GpuReader
from tvm_harness.in_tvm.backends.opencl import OpenClLowering, OpenClReader
from tvm_harness.wire.build_spec import Pipeline

# Two tables, so that a standalone script embeds only the first.
_LOWERINGS: dict[str, type[Lowering]] = {
    "llvm": CpuLowering,
    "cuda": CudaLowering,
    "opencl": OpenClLowering,
}
_READERS: dict[str, type[DeviceReader]] = {
    "llvm": CpuReader,
    "cuda": CudaReader,
    "opencl": OpenClReader,
}


def lowering_of(pipeline: Pipeline, target: Target) -> Lowering:
    return _LOWERINGS.get(target.kind.name, GpuLowering)(pipeline, target)


def reader_of(kind: str, device: Device) -> DeviceReader:
    return _READERS.get(kind, GpuReader)(kind, device)
