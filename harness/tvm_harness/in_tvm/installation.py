"""Describes this TVM installation and its capabilities."""

import hashlib
import os
import platform
import sys
from pathlib import Path

import numpy
import onnx
import tvm
import tvm_ffi
from tvm.relax.frontend.onnx import onnx_frontend
from tvm.target import codegen

from tvm_harness.wire import jobs

_BACK_ENDS = ("llvm", "cuda", "opencl", "vulkan", "metal", "rocm", "webgpu")


def describe(_: jobs.DescribeInstallation) -> jobs.Installation:
    functions = tvm_ffi.registry.list_global_func_names()
    versions = {
        "tvm": tvm.__version__,
        "tvm-ffi": tvm_ffi.__version__,
        "onnx": onnx.__version__,
        "numpy": numpy.__version__,
        "python": platform.python_version(),
    }
    return jobs.Installation(
        versions=versions,
        identity=_identity(versions),
        python=sys.executable,
        generators=tuple(kind for kind in _BACK_ENDS if _has(f"target.build.{kind}")),
        runtimes=tuple(k for k in _BACK_ENDS if _has(f"device_api.{k.replace('llvm', 'cpu')}")),
        libraries=tuple(
            sorted({n.split(".")[2] for n in functions if n.startswith("tvm.contrib.")})
        ),
        operators=tuple(sorted({*onnx_frontend._get_convert_map(), "If"})),
        runtime_folders=tuple(sorted({str(path.parent) for path in loaded_libraries("libtvm")})),
        include_folders=(
            tvm_ffi.libinfo.find_include_path(),
            tvm_ffi.libinfo.find_dlpack_include_path(),
        ),
        cpu=str(codegen.llvm_get_system_cpu()) if _has("target.build.llvm") else "generic",
    )


def serialise_node(_: jobs.SerialiseNode) -> None:
    node = tvm.relax.Var("x", tvm.relax.TensorType([2], "float32"))
    tvm.ir.load_json(tvm.ir.save_json(node))


def _has(function: str) -> bool:
    return tvm.get_global_func(function, allow_missing=True) is not None


def loaded_libraries(prefix: str) -> list[Path]:
    lines = Path("/proc/self/maps").read_text().splitlines()
    paths = {Path(line[line.index("/") :]) for line in lines if "/" in line}
    return sorted(path for path in paths if path.name.startswith(prefix) and path.exists())


def _identity(versions: dict[str, str]) -> str:
    """Two source builds share a version, so this also covers each library and Python file."""
    paths = [str(path) for path in loaded_libraries("libtvm")]
    for parent, _, names in os.walk(Path(tvm.__file__).parent):
        paths += [f"{parent}/{name}" for name in names if name.endswith(".py")]
    stamps = [(path, (s := os.stat(path)).st_size, s.st_mtime_ns) for path in sorted(paths)]  # noqa: PTH116
    return hashlib.sha256(repr((versions, stamps)).encode()).hexdigest()
