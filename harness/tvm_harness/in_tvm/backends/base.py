"""What a worker asks of a back end: how it lowers a module, and how it reads a device."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import tvm_ffi
from tvm import IRModule
from tvm.ir.transform import Pass
from tvm.runtime import Device, Module
from tvm.target import Target

from tvm_harness.in_tvm.compiler.tracing import Trace
from tvm_harness.wire.build_spec import Pipeline
from tvm_harness.wire.jobs import Hardware, Memory


class Lowering(ABC):
    """The target's own passes, which run before, among and after those of a level."""

    def __init__(self, pipeline: Pipeline, target: Target) -> None:
        self._pipeline = pipeline
        self._target = target

    def before_the_level(self, module: IRModule, trace: Trace) -> IRModule:
        return module

    def before_legalising(self, module: IRModule, trace: Trace) -> IRModule:
        """The passes that work on operators, which the level's LegalizeOps would remove."""
        return module

    @abstractmethod
    def after_the_level(self) -> Pass:
        """The passes that leave nothing but code to generate."""


class DeviceReader(ABC):
    def __init__(self, kind: str, device: Device) -> None:
        self._kind = kind
        self._device = device

    @abstractmethod
    def check(self, find_function: Callable[[str], tvm_ffi.Function], is_local: bool) -> None:
        """Raise an error that says why the device cannot be used, if it cannot."""

    @abstractmethod
    def describe(self, system: str, threads: int) -> Hardware: ...

    def memory(self, load_probe: Callable[[], Module]) -> Memory | None:
        """None if the device does not say."""
        return None
