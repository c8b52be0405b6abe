"""Separates the errors of a GPU that the machine causes from those that a build causes."""

import re

from tvm_harness.core.record import Record


class MachineFault(Record, frozen=True):
    text: str
    hint: str
    # Whether it can be caused by too many of the harness's own workers on the GPU.
    may_be_crowding: bool = False


# Each pattern matches the driver's error name and the runtime's message.
_OF_THE_MACHINE = {
    r"CUDA_ERROR_OUT_OF_MEMORY|CUDA.*: out of memory": MachineFault(
        "the GPU is out of memory", "use nvidia-smi to see which processes hold its memory", True
    ),
    r"CUDA_ERROR_(DEVICE_UNAVAILABLE|CONTEXT_ALREADY_IN|MPS_)|busy or unavailable": MachineFault(
        "the GPU is busy, or reserved for one process",
        "find that process with nvidia-smi, or share it with nvidia-smi --compute-mode=DEFAULT",
        True,
    ),
    r"CUDA_ERROR_(INVALID_IMAGE|NO_BINARY_FOR_GPU|UNSUPPORTED_PTX_VERSION|JIT_COMPIL)"
    r"|kernel image is (invalid|available)": MachineFault(
        "the GPU's driver rejects this device code",
        "build for the GPU's architecture, with an nvcc that is no newer than its driver",
    ),
    r"CUDA_ERROR_(SYSTEM_|COMPAT_|STUB_|NOT_INITIALIZED)|driver version is insufficient"
    r"|unsupported display driver|CUDA.*: initialization error": MachineFault(
        "the GPU's driver is incompatible with the CUDA runtime",
        "run tvm-harness doctor on that machine",
    ),
    r"CUDA_ERROR_NO_DEVICE|no CUDA-capable device": MachineFault(
        "the driver finds no GPU", "check that nvidia-smi lists one"
    ),
    r"CUDA_ERROR_(ECC_|NVLINK_|UNKNOWN)|uncorrectable (ECC|NVLink)|CUDA.*: unknown error": (
        MachineFault("the GPU's hardware failed", "check the output of nvidia-smi -q and dmesg")
    ),
    r"CUDA_ERROR_NOT_SUPPORTED|CUDA.*: operation not supported": MachineFault(
        "the GPU or its driver lacks an operation", "the log names the operation"
    ),
    r"CUDA_ERROR_LAUNCH_TIMEOUT|launch timed out": MachineFault(
        "the watchdog of a GPU that drives a display ended a kernel", "use a GPU with no display"
    ),
    r"CUDNN_STATUS_(ALLOC_FAILED|NOT_INITIALIZED|ARCH_MISMATCH|SUBLIBRARY_)"
    r"|CUBLAS_STATUS_(ALLOC_FAILED|NOT_INITIALIZED|ARCH_MISMATCH)": MachineFault(
        "cuDNN or cuBLAS cannot start on this GPU",
        "check the GPU's free memory, and that the library's version supports the GPU",
        True,
    ),
    r"(?s)(cudnn_json|cublas_json|opencl).*loader.*not registered": MachineFault(
        "the runtime lacks a back end that this build needs",
        "build its TVM with USE_CUDNN, USE_CUBLAS or USE_OPENCL, as the target requires",
    ),
    r"CL_OUT_OF_HOST_MEMORY|CL_MEM_OBJECT_ALLOCATION_FAILURE|CL_OUT_OF_RESOURCES"
    r"|CL_INVALID_(BUFFER|IMAGE)_SIZE": MachineFault(
        "the OpenCL device is out of memory or of another resource",
        "stop the other programs that use it, or use smaller sizes",
        True,
    ),
    r"CL_INVALID_WORK_(GROUP|ITEM)_SIZE": MachineFault(
        "the OpenCL device refuses the size of a kernel's work group",
        "lower the limit, as in --target='opencl -max_num_threads=64 -max_threads_per_block=64'",
    ),
    r"(Double|Half) precision floating point not supported": MachineFault(
        "the OpenCL device lacks float64 or float16, which this model uses",
        "convert the model to float32, or leave it out on this device",
    ),
    r"CL_(DEVICE_NOT_(FOUND|AVAILABLE)|(COMPILER|LINKER)_NOT_AVAILABLE|PLATFORM_NOT_FOUND"
    r"|IMAGE_FORMAT_NOT_SUPPORTED)": MachineFault(
        "the OpenCL driver lacks a device, a compiler or an image format",
        "check the driver with clinfo; the log has its error",
    ),
}
# CUDA reports a kernel's error in whichever call comes next, so that call is irrelevant.
_OF_A_KERNEL = {
    r"CUDA_ERROR_ILLEGAL_ADDRESS|an illegal memory access": "made an illegal memory access",
    r"CUDA_ERROR_MISALIGNED_ADDRESS|CUDA.*: misaligned address": "used a misaligned address",
    r"CUDA_ERROR_LAUNCH_FAILED|unspecified launch failure": "failed",
}
_LAUNCH = re.compile(r"CUDALaunch Error: (\w+)\s*(grid=.*)?(?:\s*// func_name=(\w+))?")


def machine_fault(text: str) -> MachineFault | None:
    return next((f for pattern, f in _OF_THE_MACHINE.items() if re.search(pattern, text)), None)


def kernel_error(text: str) -> str | None:
    """One fixed message for each error, wherever CUDA reported it."""
    for pattern, what in _OF_A_KERNEL.items():
        if re.search(pattern, text):
            return f"a CUDA kernel {what}"
    if launch := _LAUNCH.search(text):
        where = " ".join(" ".join(filter(None, (launch[3], launch[2]))).split())
        return f"CUDA refuses a kernel's launch with {launch[1]}\n{where}".strip()
    return None
