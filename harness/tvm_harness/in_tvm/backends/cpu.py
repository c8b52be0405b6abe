"""Lowers a module for a CPU, and reads what the CPU and its process have."""

import re
from collections.abc import Callable

import tvm_ffi
from tvm import relax
from tvm.ir.transform import Pass
from tvm.runtime import Module

from tvm_harness.in_tvm.backends.base import DeviceReader, Lowering
from tvm_harness.wire.jobs import Hardware, Memory


class CpuLowering(Lowering):
    def after_the_level(self) -> Pass:
        return relax.get_pipeline("default")


class CpuReader(DeviceReader):
    def check(self, find_function: Callable[[str], tvm_ffi.Function], is_local: bool) -> None:
        """Every runtime has a CPU."""

    def describe(self, system: str, threads: int) -> Hardware:
        return Hardware(system, threads, gpu=None, arch=None, limits={"num-cores": threads})

    def memory(self, load_probe: Callable[[], Module]) -> Memory | None:
        status = str(load_probe()["status"]())
        sizes = {name: int(size) * 1024 for name, size in re.findall(r"(\w+):\s+(\d+) kB", status)}
        if not {"VmRSS", "VmHWM"} <= sizes.keys():
            return None
        return Memory(sizes["VmRSS"], sizes["VmHWM"], sizes.get("RssAnon"))
