"""Drives the emulated GPU through CUDA's own calls, as TVM's runtime does."""

import ctypes
import multiprocessing
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from tests.helpers.models import ROOT
from tvm_harness.emulator.interface import REPORTS, take_reports
from tvm_harness.store.cache import Cache
from tvm_harness.store.project import load_project
from tvm_harness.workers.compiler.native_tools import NativeTools

HEAD = ".version 8.0\n.target sm_80\n.address_size 64\n"
# In every kernel: %in and %out are its two tensors, and %t its thread.
START = """
.reg .b64 %in, %out, %x<9>; .reg .b32 %t, %r<40>; .reg .f32 %f<20>; .reg .f64 %d<9>;
.reg .b16 %h<9>; .reg .pred %p<9>;
ld.param.u64 %in, [first]; ld.param.u64 %out, [second]; mov.u32 %t, %tid.x;
"""


@cache
def _open_cache():
    """It stays open, so that no other test's run cleans up a translation that is in progress."""
    return Cache(load_project(ROOT).cache_folder)


@cache
def variables():
    return NativeTools(None, _open_cache()).emulator_variables()


def machine(folder, **more):
    """Options for a Python that finds the emulated driver as it would find a real one."""
    given = variables() | {"NVCC_APPEND_FLAGS": "-lineinfo"} | more
    words = shlex.join([*(f"{name}={value}" for name, value in given.items()), sys.executable])
    path = folder.write(
        f"python{len(list(folder.root.glob('python*')))}", f'#!/bin/sh\nexec env {words} "$@"\n'
    )
    path.chmod(0o755)
    return {"tvm_python": str(path), "target": ["cuda"]}


def rewriting_nvcc(lab, monkeypatch, script):
    """An nvcc that first changes the CUDA source, as a defect of TVM's code generator would."""
    real = subprocess.check_output(["which", "nvcc"], text=True).strip()
    edit = f"for word; do case $word in *.cu) sed -i '{script}' $word;; esac; done"
    lab.write("bin/nvcc", f'#!/bin/sh\n{edit}\nexec {real} "$@"\n').chmod(0o755)
    monkeypatch.setenv("NVCC_OF_THE_TEST", script)
    launcher = f'#!/bin/sh\nPATH="{lab.root}/bin:$PATH" exec "{sys.executable}" "$@"\n'
    lab.write("python", launcher).chmod(0o755)
    return {"tvm_python": str(lab.root / "python"), "device": ["emulated-cuda"]}


def kernel(body, before="", limits=""):
    header = ".visible .entry k(.param .u64 first, .param .u64 second)"
    return f"{HEAD}{before}\n{header} {limits}\n{{{START}{body}\nret;}}\n"


@dataclass
class Ran:
    error: str
    output: np.ndarray
    reports: list


def launch(image, given=(0,), count=1, dtype="uint32", **how):
    """It runs in a new process, because an error persists in a process, as it does on a GPU."""
    arguments = (variables(), image, np.asarray(given, dtype), np.zeros(count, dtype))
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_launch, *arguments, **how).result()


class _Launch(ctypes.Structure):
    _fields_ = [
        ("sizes", ctypes.c_uint * 7),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.c_void_p),
        ("attribute_count", ctypes.c_uint),
    ]


def _launch(
    variables, image, given, output, grid=(1, 1, 1), block=(1, 1, 1), shared=0, ask=0, host=False
):
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(variables | {REPORTS: folder})
        cuda = ctypes.CDLL(variables["LD_LIBRARY_PATH"].partition(":")[0] + "/libcudart.so.13")
        module, function, first, second = (ctypes.c_void_p() for _ in range(4))

        def copy(to, source, array, direction):
            return cuda.cudaMemcpyAsync(to, source, ctypes.c_size_t(array.nbytes), direction, None)

        for pointer, array in ((first, given), (second, output)):
            cuda.cudaMalloc(ctypes.byref(pointer), ctypes.c_size_t(array.nbytes))
            copy(pointer, array.ctypes, array, 1)
        first = ctypes.c_void_p(given.ctypes.data) if host else first
        parameters = (ctypes.c_void_p * 2)(ctypes.addressof(first), ctypes.addressof(second))
        sizes = _Launch((*grid, *block, shared))
        code = (
            cuda.cuModuleLoadData(
                ctypes.byref(module), image.encode() if isinstance(image, str) else image
            )
            or cuda.cuModuleGetFunction(ctypes.byref(function), module, b"k")
            or (ask and cuda.cuFuncSetAttribute(function, 8, ask))
            or cuda.cuLaunchKernelEx(ctypes.byref(sizes), function, parameters, None)
            or copy(output.ctypes, second, output, 2)
        )
        cuda.cudaGetErrorName.restype = ctypes.c_char_p
        error = cuda.cudaGetErrorName(code).decode().removeprefix("CUDA_ERROR_") if code else ""
        return Ran(error, output, take_reports(Path(folder).iterdir()))
