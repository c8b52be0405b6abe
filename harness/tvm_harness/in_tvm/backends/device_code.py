"""Compiles CUDA source, and distinguishes a broken compiler from broken source."""

import os
from functools import partial
from pathlib import Path

import tvm
from tvm.support.nvcc import compile_cuda
from tvm.target import Target

from tvm_harness.wire import jobs
from tvm_harness.wire.build_options import NO_FAST_MATH_VARIABLE
from tvm_harness.wire.build_spec import Nvcc
from tvm_harness.wire.worker_errors import Cause, JobError

_EMPTY_KERNEL = '#include <cuda_fp16.h>\nextern "C" __global__ void empty() {}\n'


def compile_with(nvcc: Nvcc, target: Target) -> None:
    """If TVM finds a driver, it compiles device code itself, with NVRTC and for the local GPU."""
    compile_one = partial(cubin_of, nvcc, target)
    tvm.register_global_func("tvm_callback_cuda_compile", compile_one, override=True)


def cubin_of(nvcc: Nvcc, target: Target, source: str) -> bytes:
    # TVM reads both of these settings only from the environment.
    os.environ[NO_FAST_MATH_VARIABLE] = "" if nvcc.has_fast_math else "1"
    if (folder := str(Path(nvcc.path).parent)) not in os.get_exec_path():
        os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), folder])
    options = ["-lineinfo"] if nvcc.keeps_ptx else []
    with target:
        try:
            return bytes(compile_cuda(source, "cubin", options=options, compiler="nvcc"))
        except (RuntimeError, OSError):
            if complaint := _compiler_error("nvcc"):
                text = f"{nvcc.path} cannot compile even an empty kernel: {complaint}"
                advice = "give it a host compiler that it supports, as in NVCC_CCBIN=g++-12"
                raise JobError(Cause.MACHINE, text, advice) from None
            raise


def try_nvrtc(_: jobs.TryNvrtc) -> str | None:
    with tvm.target.Target("cuda"):
        complaint = _compiler_error("nvrtc")
    return complaint and f"NVRTC, on which TVM falls back, does not work: {complaint}"


def _compiler_error(compiler: str) -> str | None:
    try:
        compile_cuda(_EMPTY_KERNEL, "cubin", compiler=compiler)
    except (RuntimeError, OSError, ImportError) as error:
        lines = str(error).rpartition("Compilation error:")[2].strip().splitlines()
        return " ".join(lines[:2])[:300] or type(error).__name__
    return None
