"""Loads the library beside this file, and runs it. It needs only TVM's runtime and numpy.

    import loader

    model = loader.load()
    outputs = model.run({"x": array})

description.json lists the inputs, the outputs and the hardware that the library needs.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import json
import math
import mmap
import os
import platform
import re
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm.runtime.vm import VirtualMachine

_FORMAT = 1
# TVM's kernels assume this alignment. A small array is copied sooner than it is examined.
_ALIGNMENT, _SMALL_BYTES = 64, 4096
_MOST_GROWTH_BYTES = 16 * 2**20
# numpy and TVM can share an array of these types.
_SHARED_TYPES = {np.dtype(code) for code in "efdbhilBHIL"}


def load(folder: str | Path | None = None, threads: int | None = None, gpu: int = 0) -> Model:
    """`threads` counts only for the first model of a process, since TVM has one pool of them.

    The default is TVM_NUM_THREADS, or else one thread for each core that the process may use.
    """
    folder = Path(folder or Path(__file__).parent).absolute()
    description = json.loads((folder / "description.json").read_text(encoding="utf-8"))
    if description["format"] != _FORMAT:
        raise RuntimeError(f"{folder}: this export needs the loader that was written with it")
    _check_cpu(description["hardware"])
    device = _open_device(description["hardware"], gpu)
    for name in description["runtime_functions"]:
        if tvm.get_global_func(name, allow_missing=True) is None:
            raise RuntimeError(f"the library calls {name}, which this runtime of TVM lacks")
    _set_threads(threads)
    library = tvm.runtime.load_module(str(folder / description["library"]))
    return Model(description, VirtualMachine(library, device), device)


class Model:
    """Calls from several threads take turns."""

    def __init__(self, description: dict[str, Any], machine: VirtualMachine, device: Any) -> None:
        self.description = description
        self._main, self._device = machine["main"], device
        self._is_on_the_cpu = description["hardware"]["device"] == "cpu"
        self._last_sizes: dict[str, int] | None = None
        self._resident_bytes = 0
        self._lock = threading.Lock()

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs by name. It raises ValueError, TypeError or IndexError for a wrong input."""
        arrays, sizes = _checked(self.description, inputs)
        with self._lock:
            if sizes != self._last_sizes or self.description["sizes_depend_on_values"]:
                self._free_unused_memory()
            self._last_sizes = sizes
            arguments = list(map(self._to_tvm, arrays))
            result = self._main(*arguments)
            outputs = self.description["outputs"]
            in_use = {each.data_ptr() for each in arguments}
            return {
                output["name"]: self._to_numpy(value, None if output["may_be_stored"] else in_use)
                for output, value in zip(outputs, result if outputs[1:] else [result], strict=True)
            }

    def _free_unused_memory(self) -> None:
        # TVM keeps a buffer for each size that it has seen, and reuses it only for that size.
        tvm.get_global_func("vm.builtin.memory_manager.clear")()
        # glibc then keeps the holes in its heap, although a growing cache fits none of them.
        resident = int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
        self._resident_bytes = self._resident_bytes or resident
        if resident > self._resident_bytes + _MOST_GROWTH_BYTES:
            getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
            self._resident_bytes = 0

    def _to_tvm(self, array: Any) -> Any:
        flags = array.flags
        if self._is_on_the_cpu and array.dtype in _SHARED_TYPES and array.nbytes > _SMALL_BYTES:
            tensor = tvm_ffi.from_dlpack(array) if flags.c_contiguous and flags.writeable else None
            if tensor is not None and tensor.data_ptr() % _ALIGNMENT == 0:
                return tensor
        return tvm.runtime.tensor(array, self._device)

    def _to_numpy(self, value: Any, in_use: set[int] | None) -> Any:
        """The caller may change an output, so it is copied if anything else may use its memory."""
        if isinstance(value, int | float | tvm_ffi.Shape):
            return np.array(value)
        if not isinstance(value, tvm_ffi.Tensor):
            return [self._to_numpy(item, None) for item in value]
        can_share = self._is_on_the_cpu and _dtype(value.dtype) in _SHARED_TYPES
        if not can_share or in_use is None or value.data_ptr() in in_use:
            return value.numpy()
        in_use.add(value.data_ptr())
        array = np.from_dlpack(value)
        return array if array.flags.writeable else array.copy()


def _checked(
    description: dict[str, Any], inputs: Mapping[str, Any]
) -> tuple[list[Any], dict[str, int]]:
    """The arrays in the library's order, and the value of each symbolic size."""
    names = [each["name"] for each in description["inputs"]]
    for name in (*inputs, *names):
        if name not in names or name not in inputs:
            problem = "is missing" if name in names else "is unknown"
            raise ValueError(f"input {name!r} {problem}; the model takes {', '.join(names)}")
    sizes: dict[str, int] = {}
    arrays = [_as_declared(each, inputs[each["name"]], sizes) for each in description["inputs"]]
    for condition in description["conditions"]:
        value = _value_of(condition["terms"], sizes)
        if value < 0 or value % condition["multiple_of"]:
            given = ", ".join(f"{name}={size}" for name, size in sizes.items())
            raise ValueError(f"{condition['text']}; the sizes are {given}")
    for declared, array in zip(description["inputs"], arrays, strict=True):
        for table in declared["tables"]:
            rows = _value_of(table["rows"], sizes)
            indices = array if table["column"] is None else array[..., table["column"]]
            for index in (indices.min(), indices.max()) if indices.size else ():
                if not -rows <= int(index) < rows:
                    where = f"outside the {rows} rows of {table['node']}"
                    raise IndexError(f"input {declared['name']!r} has the index {index}, {where}")
    return arrays, sizes


def _as_declared(declared: dict[str, Any], given: Any, sizes: dict[str, int]) -> Any:
    array, name, dtype = np.asarray(given), declared["name"], _dtype(declared["dtype"])
    if array.dtype != dtype:
        if array.dtype.newbyteorder() != dtype:
            raise TypeError(f"input {name!r} is {array.dtype}, and the model takes {dtype}")
        array = array.astype(dtype)
    wanted = declared["shape"]
    if array.ndim == len(wanted):
        for size, actual in zip(wanted, array.shape, strict=True):
            if isinstance(size, str):
                sizes.setdefault(size, actual)
    if list(array.shape) != [sizes.get(size, size) for size in wanted]:
        shape = ", ".join(f"{s}={sizes[s]}" if s in sizes else str(s) for s in wanted)
        raise ValueError(f"input {name!r} is {list(array.shape)}, and the model takes [{shape}]")
    return array


def _value_of(terms: list[dict[str, Any]], sizes: dict[str, int]) -> int:
    return sum(term["factor"] * math.prod(sizes[name] for name in term["sizes"]) for term in terms)


@functools.cache
def _dtype(name: str) -> np.dtype[Any]:
    """Types such as bfloat16 come from ml_dtypes, which TVM needs too."""
    module = np if name in np.sctypeDict else importlib.import_module("ml_dtypes")
    return np.dtype(str(name) if module is np else getattr(module, name))


def _check_cpu(hardware: dict[str, Any]) -> None:
    if not platform.machine().startswith(hardware["machine"]):
        machines = f"{hardware['machine']}, and this machine is {platform.machine()}"
        raise RuntimeError(f"the library is for {machines}")
    text = Path("/proc/cpuinfo").read_text()
    lists = re.findall(r"^(?:flags|Features)\s*:(.*)", text, re.MULTILINE)
    # numpy asks the CPU itself, which may have less than Linux lists, as under an emulator.
    core = importlib.import_module("numpy._core._multiarray_umath")
    lacking = [
        flag
        for flag in hardware["cpu_flags"]
        if not all(flag in each.split() for each in lists)
        or not core.__cpu_features__.get(flag.replace("_", "").upper(), True)
    ]
    if lacking:
        raise RuntimeError(
            f"the library uses instructions that this CPU lacks: {', '.join(lacking)}"
        )


def _open_device(hardware: dict[str, Any], number: int) -> Any:
    kind = hardware["device"]
    device = tvm.device(kind, 0 if kind == "cpu" else number)
    if hardware["compute_capability"] and not device.exist:
        _load_cuda_from_pip()
    if not device.exist:
        advice = "check the driver, and that TVM's runtime can load its libraries"
        raise RuntimeError(f"the library needs {kind} device {number}, and there is none; {advice}")
    if wanted := hardware["compute_capability"]:
        major, minor = map(int, device.compute_version.split("."))
        if major != wanted[0] or minor < wanted[1]:
            versions = f"{wanted[0]}.{wanted[1]}, and this GPU has {major}.{minor}"
            raise RuntimeError(f"the library is for compute capability {versions}")
    return device


def _load_cuda_from_pip() -> None:
    """TVM does not search the folders of pip's package nvidia-cuda-runtime."""
    copies = (path for each in sys.path for path in Path(each).glob("nvidia/*/lib/libcudart.so.*"))
    for library in (*copies, Path(tvm.__file__).with_name("lib") / "libtvm_runtime_cuda.so"):
        with contextlib.suppress(OSError):
            ctypes.CDLL(str(library))


def _set_threads(count: int | None) -> None:
    """TVM would count all the machine's cores before each kernel, and pin itself to the first."""
    if count is not None:
        if count < 1:
            raise ValueError(f"threads is {count}, and must be at least 1")
        os.environ["TVM_NUM_THREADS"] = str(count)
    elif not {"TVM_NUM_THREADS", "OMP_NUM_THREADS"} & os.environ.keys():
        pattern = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
        files = [Path(pattern.format(cpu)) for cpu in os.sched_getaffinity(0)]
        cores = {file.read_text() if file.exists() else file for file in files}
        os.environ["TVM_NUM_THREADS"] = str(len(cores))
    if platform.machine() == "x86_64":  # on Arm, pinning keeps the threads on the big cores
        os.environ.setdefault("TVM_BIND_THREADS", "0")
