"""What all GPUs share: TVM's default pipeline around a level, and finding the device."""

import ctypes
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType

import tvm
import tvm_ffi
from tvm import IRModule, relax
from tvm.ir.transform import Pass

from tvm_harness.in_tvm.backends.base import DeviceReader, Lowering
from tvm_harness.in_tvm.compiler.tracing import Trace
from tvm_harness.in_tvm.runtime import remote
from tvm_harness.wire.build_options import DLIGHT
from tvm_harness.wire.build_spec import LEGALIZE, SCHEDULING
from tvm_harness.wire.jobs import Hardware
from tvm_harness.wire.worker_errors import Cause, JobError

# A level replaces these passes of TVM's default pipeline.
_FOLDING_AND_FUSING = ("AnnotateTIROpPattern", "FoldConstant", "FuseOps", "FuseTIR")
_DRIVER_SECONDS = 60


class GpuLowering(Lowering):
    def before_the_level(self, module: IRModule, trace: Trace) -> IRModule:
        """Sorts and scans must get their GPU form before LegalizeOps gives them a generic one."""
        if self._pipeline.is_stock:
            return module
        return trace.apply_all(self._stages.library_dispatch_passes(self._target), module)

    def before_legalising(self, module: IRModule, trace: Trace) -> IRModule:
        if "texture" not in self._target.keys:
            return module
        return trace.apply_all(self._split_at_textures()[0], module)

    def after_the_level(self) -> Pass:
        has_dlight = DLIGHT.name in self._pipeline.options
        if self._pipeline.is_stock and has_dlight:
            try:
                return relax.get_default_pipeline(self._target)
            except (ValueError, AttributeError):
                return relax.get_pipeline("default")
        passes = self._split_at_textures()[1]
        if self._pipeline.is_stock:
            passes = self._stages.library_dispatch_passes(self._target) + passes
        else:
            passes = [each for each in passes if each.info.name not in _FOLDING_AND_FUSING]
        scheduling = self._with_dlight if has_dlight else _without_dlight
        passes = [scheduling(each) if each.info.name == SCHEDULING else each for each in passes]
        passes += self._stages.dataflow_lower_passes(self._target)
        passes += self._last_passes()
        return tvm.transform.Sequential(passes)

    def _last_passes(self) -> list[Pass]:
        return list(self._stages.finalize_passes(self._target))

    def _with_dlight(self, scheduling: Pass) -> Pass:
        return scheduling

    @property
    def _tvms_name(self) -> str:
        """The package of `tvm.relax.backend` that has its default pipeline."""
        return "rocm" if self._target.kind.name == "rocm" else "gpu_generic"

    @property
    def _stages(self) -> ModuleType:
        """TVM exports the stages of its default pipeline for only some targets."""
        return import_module(f"tvm.relax.backend.{self._tvms_name}.pipeline")

    def _split_at_textures(self) -> tuple[list[Pass], list[Pass]]:
        """The legalisation: the passes that choose Adreno's textures, and the other ones."""
        passes = self._stages.legalize_passes(self._target)
        if self._pipeline.is_stock or "texture" not in self._target.keys:
            return [], passes
        end = 1 + max(n for n, each in enumerate(passes) if each.info.name == LEGALIZE)
        return passes[:end], passes[end:]


def _without_dlight(_: Pass) -> Pass:
    return import_module("tvm.s_tir.transform").DefaultGPUSchedule()


class GpuReader(DeviceReader):
    _IF_NOT_FOUND = "check that its GPU's driver is compatible with that runtime"

    def check(self, find_function: Callable[[str], tvm_ffi.Function], is_local: bool) -> None:
        has_back_end = find_function(f"device_api.{self._kind}") is not None
        remote.begin("connect", _DRIVER_SECONDS)
        if has_back_end and self._device.exist:
            return
        library = Path(tvm.__file__).with_name("lib") / f"libtvm_runtime_{self._kind}.so"
        is_here = is_local and library.exists()
        if is_here and (problem := self._problem_of_this_machine()):
            raise problem
        if has_back_end:
            text = f"its runtime finds no {self._kind} device"
            raise JobError(Cause.DEVICE, text, self._IF_NOT_FOUND)
        if is_here:
            self._load_again(library)
        advice = f"use a TVM that was built with USE_{self._kind.upper()}=ON there"
        raise JobError(Cause.DEVICE, f"its TVM runtime has no {self._kind} back end", advice)

    def describe(self, system: str, threads: int) -> Hardware:
        return Hardware(system, threads, gpu=str(self._device.device_name), arch=None)

    def _block_limits(self) -> dict[str, int]:
        return {
            "max_threads_per_block": int(self._device.max_threads_per_block),
            "max_shared_memory_per_block": int(self._device.max_shared_memory_per_block),
        }

    def _problem_of_this_machine(self) -> JobError | None:
        return None

    def _load_again(self, library: Path) -> None:
        """When TVM is imported, it hides why a library did not load."""
        try:
            ctypes.CDLL(str(library))
        except OSError as error:
            text = f"TVM's {self._kind} runtime cannot load, so there is no GPU to use ({error})"
            advice = "use a machine with a GPU, its driver and the toolkit that TVM was built for"
            raise JobError(Cause.DEVICE, text, advice) from None
