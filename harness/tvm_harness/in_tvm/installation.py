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

from tvm_harness.in_tvm.private_parts import require_importer
from tvm_harness.wire import jobs
from tvm_harness.wire.backends import BACKENDS
from tvm_harness.wire.build_spec import OFFLOADING_LIBRARIES
from tvm_harness.wire.worker_errors import Cause, JobError


def describe(_: jobs.DescribeInstallation) -> jobs.Installation:
    require_importer()
    _require_suitable_numpy()
    functions = tvm_ffi.registry.list_global_func_names()
    contributed = {name.split(".")[2] for name in functions if name.startswith("tvm.contrib.")}
    offloading = {name for name in OFFLOADING_LIBRARIES if _has(f"relax.ext.{name}")}
    versions = {
        "tvm": tvm.__version__,
        "tvm-ffi": tvm_ffi.__version__,
        "onnx": onnx.__version__,
        "numpy": numpy.__version__,
        "python": platform.python_version(),
    }
    location = Path(tvm.__file__).parent.resolve()
    code = _hash_of((_stamps(_files_of(location)), _patches()))
    return jobs.Installation(
        versions=versions,
        identity=_hash_of((versions, code, _stamps(_loaded_modules()))),
        python=sys.executable,
        generators=tuple(kind for kind in BACKENDS if _has(f"target.build.{kind}")),
        runtimes=tuple(b.kind for b in BACKENDS.values() if _has(f"device_api.{b.device}")),
        libraries=tuple(sorted((contributed - {*OFFLOADING_LIBRARIES}) | offloading)),
        operators=tuple(sorted({*onnx_frontend._get_convert_map(), "If"})),
        runtime_folders=tuple(sorted({str(path.parent) for path in loaded_libraries("libtvm")})),
        include_folders=(
            tvm_ffi.libinfo.find_include_path(),
            tvm_ffi.libinfo.find_dlpack_include_path(),
        ),
        cpu=str(codegen.llvm_get_system_cpu()) if _has("target.build.llvm") else "generic",
        location=str(location),
        code=code,
        native_files=tuple(map(str, loaded_libraries("libtvm") + loaded_libraries("libLLVM"))),
    )


def serialise_node(_: jobs.SerialiseNode) -> None:
    node = tvm.relax.Var("x", tvm.relax.TensorType([2], "float32"))
    tvm.ir.load_json(tvm.ir.save_json(node))


def _require_suitable_numpy() -> None:
    """Since numpy 2.6, a scalar has `__dlpack__`, and an older tvm-ffi takes it for a tensor."""
    if isinstance(tvm_ffi.Array([numpy.int64(1)])[0], tvm_ffi.Tensor):
        pair = f"apache-tvm-ffi {tvm_ffi.__version__} and numpy {numpy.__version__}"
        cause = f"TVM is broken with {pair}: it takes numpy's integers for tensors"
        raise JobError(Cause.MACHINE, f"{cause}; run {sys.executable} -m pip install 'numpy<2.6'")


def _has(function: str) -> bool:
    return tvm.get_global_func(function, allow_missing=True) is not None


def loaded_libraries(prefix: str) -> list[Path]:
    lines = Path("/proc/self/maps").read_text().splitlines()
    paths = {Path(line[line.index("/") :]) for line in lines if "/" in line}
    return sorted(path for path in paths if path.name.startswith(prefix) and path.exists())


def _files_of(package: Path) -> list[str]:
    """Two source builds share a version, so each library and Python file counts."""
    paths = [str(path) for path in loaded_libraries("libtvm") if "ffi" not in path.name]
    for parent, _, names in os.walk(package):
        paths += [f"{parent}/{name}" for name in names if name.endswith(".py")]
    return paths


def _loaded_modules() -> list[str]:
    """Any module that was loaded at start-up may have patched TVM."""
    modules = (m for name, m in list(sys.modules.items()) if not name.startswith("tvm_harness"))
    paths = (getattr(module, "__dict__", {}).get("__file__") for module in modules)
    ffi = map(str, loaded_libraries("libtvm_ffi"))
    return [path for path in (*paths, *ffi) if isinstance(path, str) and Path(path).is_file()]


def _patches() -> list[str]:
    """The start-up modules that mention TVM."""
    hooks = (sys.modules.get(name) for name in ("sitecustomize", "usercustomize"))
    paths = filter(None, (getattr(module, "__file__", None) for module in hooks))
    texts = (Path(path).read_text(errors="replace") for path in paths)
    return [text for text in texts if "tvm" in text]


def _stamps(paths: list[str]) -> list[tuple[str, int, int, int]]:
    """Some tools restore a file's time of modification, but none can restore its time of change."""
    states = ((path, os.stat(path)) for path in sorted(paths))  # noqa: PTH116
    return [(path, state.st_size, state.st_mtime_ns, state.st_ctime_ns) for path, state in states]


def _hash_of(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()
