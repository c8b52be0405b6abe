"""Sets up CUDA's driver, which the child of a process that has initialised it cannot use."""

import ctypes
import os

DRIVER = "libcuda.so.1"
NOT_INITIALISED = 3
VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
# TVM lets cuDNN and cuBLAS compute float32 in TF32, whose error no allowance includes.
FULL_PRECISION = {"NVIDIA_TF32_OVERRIDE": "0"}
# Without these, importing TVM beside PyTorch initialises the driver, and so does asking PyTorch
# whether there is a GPU.
WITHOUT_INITIALISING = {"TVM_FFI_DISABLE_TORCH_C_DLPACK": "1", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
_was_initialised = False


def loaded_driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(DRIVER, os.RTLD_NOLOAD)
    except OSError:
        return None


def has_initialised_cuda() -> bool:
    """Asking does not initialise it. A child inherits a yes from a parent that has asked."""
    global _was_initialised
    if not _was_initialised and (driver := loaded_driver()) is not None:
        _was_initialised = driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0
    return _was_initialised


def was_forked_after_cuda() -> bool:
    """Asking initialises the driver, if that is possible."""
    driver = loaded_driver()
    return driver is not None and driver.cuInit(0) == NOT_INITIALISED


def alike_gpus() -> list[str]:
    """Those of the same model as the first visible one, since a baseline belongs to a model."""
    driver, count = ctypes.CDLL(DRIVER), ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    models = [ctypes.create_string_buffer(256) for _ in range(count.value)]
    for index, model in enumerate(models):
        driver.cuDeviceGetName(model, len(model), index)
    stated = os.environ.get(VISIBLE_GPUS)
    names = stated.split(",") if stated else list(map(str, range(count.value)))
    return [n.strip() for n, m in zip(names, models, strict=False) if m.value == models[0].value]
