"""Finds the CUDA runtime for TVM, and explains what is missing if there is no usable GPU."""

from __future__ import annotations

import contextlib
import ctypes
import os
import shutil
import sys
from pathlib import Path

from tvm_harness.wire import jobs
from tvm_harness.wire.cuda_driver import (
    DRIVER,
    FULL_PRECISION,
    NOT_INITIALISED,
    WITHOUT_INITIALISING,
)
from tvm_harness.wire.nvcc_search import find_nvcc
from tvm_harness.wire.worker_errors import Cause, JobError

# What TVM's wheel is linked against, and the first driver that supports it.
_RUNTIME, _MIN_DRIVER = "libcudart.so.13", 580
_STUB_DRIVER, _OLD_DRIVER, _NO_DEVICE = 34, 35, 100
# The device files of a discrete GPU, and of a Jetson's.
_GPU_FILES = ("nvidia[0-9]*", "nvgpu", "nvhost-gpu")


def load_from_pip() -> None:
    """Call this before importing TVM, which does not search pip's folders and fails silently."""
    copies = [Path(folder, "nvidia", "cu13", "lib", _RUNTIME) for folder in sys.path]
    if (copy := next(filter(Path.exists, copies), None)) and _loaded(_RUNTIME) is None:
        _loaded(str(copy))


def set_up_cuda(other_nvcc: str = "") -> None:
    """A standalone script calls this before it imports TVM, which starts a bare `nvcc`.

    `other_nvcc` is the one that the harness found, if the script runs in another Python.
    """
    os.environ.update({**FULL_PRECISION, **os.environ, **WITHOUT_INITIALISING})
    load_from_pip()
    if nvcc := find_nvcc() or shutil.which(other_nvcc):
        os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), str(Path(nvcc).parent)])
        os.environ.setdefault("TVM_CUDA_COMPILE_MODE", "nvcc")


def examine(_: jobs.ExamineCuda) -> jobs.CudaParts:
    problems = {"driver": _driver_problem(), "runtime": _runtime_problem()}
    texts = {part: f"{p}; {p.hint}" if p else None for part, p in problems.items()}
    return jobs.CudaParts(texts, _has_gpu())


def _has_gpu() -> bool:
    """A GPU that CUDA_VISIBLE_DEVICES hides does not count."""
    if (driver := _loaded(DRIVER)) is not None and (code := driver.cuInit(0)) != _STUB_DRIVER:
        return bool(code != _NO_DEVICE)
    return any(next(Path("/dev").glob(pattern), None) for pattern in _GPU_FILES)


def first_problem() -> JobError | None:
    return _driver_problem() or _runtime_problem() or _device_problem()


def _driver_problem() -> JobError | None:
    if (driver := _loaded(DRIVER)) is None:
        text = f"there is no NVIDIA driver ({DRIVER}), so there is no GPU to use"
        advice = f"install NVIDIA's driver, {_MIN_DRIVER} or later, or give a container --gpus=all"
        return JobError(Cause.DEVICE, text, advice)
    version = ctypes.c_int()
    with contextlib.suppress(AttributeError):
        driver.cuDriverGetVersion(ctypes.byref(version))
    if 0 < version.value < 13000:
        return _old_driver(
            f"supports up to CUDA {version.value // 1000}.{version.value % 1000 // 10}"
        )
    return None


def _runtime_problem() -> JobError | None:
    if _loaded(_RUNTIME) is not None:
        return None
    text = f"TVM's wheel needs the runtime of CUDA 13 ({_RUNTIME}), also beside an older toolkit"
    advice = f"run: {sys.executable} -m pip install 'nvidia-cuda-runtime==13.*'"
    return JobError(Cause.DEVICE, text, advice)


def _device_problem() -> JobError | None:
    if (runtime := _loaded(_RUNTIME)) is None:
        return None
    code = runtime.cudaGetDeviceCount(ctypes.byref(ctypes.c_int()))
    if code == _OLD_DRIVER:
        return _old_driver("is older")
    if code == _NO_DEVICE:
        advice = "check that nvidia-smi lists one, and that CUDA_VISIBLE_DEVICES does not hide it"
        return JobError(Cause.DEVICE, "NVIDIA's driver finds no GPU", advice)
    if code == NOT_INITIALISED:
        text = "CUDA does not start (error 3), as happens in a process that forked after using it"
        advice = "move any use of CUDA out of start-up modules, such as sitecustomize"
        return JobError(Cause.DEVICE, text, advice)
    runtime.cudaGetErrorString.restype = ctypes.c_char_p
    text = f"CUDA does not start: {runtime.cudaGetErrorString(code).decode()} (error {code})"
    return JobError(Cause.DEVICE, text, "check the output of nvidia-smi") if code else None


def _old_driver(how: str) -> JobError:
    advice = f"install driver {_MIN_DRIVER} or later, or build TVM for this machine's CUDA"
    return JobError(Cause.DEVICE, f"TVM's wheel needs CUDA 13, and the driver {how}", advice)


def _loaded(name: str) -> ctypes.CDLL | None:
    with contextlib.suppress(OSError):
        return ctypes.CDLL(name)
    return None
