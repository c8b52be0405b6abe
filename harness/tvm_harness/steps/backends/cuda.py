"""Chooses the architecture of a CUDA build, and the nvcc that compiles its kernels."""

import sys

from tvm_harness.steps.backends.toolkit import Tooling, Toolkit
from tvm_harness.wire.build_options import DLIGHT, FAST_MATH
from tvm_harness.wire.build_spec import Linking, Nvcc
from tvm_harness.wire.jobs import Hardware
from tvm_harness.workers.compiler import cuda_toolkit

_ARCH_WITHOUT_A_GPU = "sm_80"


def cuda_set_up(other_nvcc: str | None = None) -> str:
    """The `set_up` of a standalone script that may use CUDA."""
    argument = repr(other_nvcc) if other_nvcc else ""
    module = "tvm_harness.in_tvm.backends.cuda_runtime"
    return f"from {module} import set_up_cuda\nset_up_cuda({argument})"


class CudaToolkit(Toolkit):
    def complete(self, tooling: Tooling, device: Hardware | None) -> Tooling:
        nvcc = cuda_toolkit.find_nvcc()
        options = self._session.options_of(self._case)
        is_emulated = self._case.device.is_emulated_gpu
        warnings = list(tooling.warnings)
        # The emulator accepts any architecture.
        device_arch = device.arch if device and not is_emulated else None
        if self._session.target_of(self._case).has_arch:
            arch = tooling.target["arch"]
        else:
            arch = device_arch or _ARCH_WITHOUT_A_GPU
            if not (device_arch or is_emulated):
                stating = "state one with --target='cuda -arch=sm_87'"
                warnings.append(f"built for {arch}, since there is no GPU to query; {stating}")
        cuda_toolkit.check_architecture(arch, device_arch, nvcc)
        plain = arch.rstrip("af")
        if plain != arch and DLIGHT in options:
            warnings.append(
                f"DLight does not know {arch}, so it uses no tensor cores; "
                f"use --target='cuda -arch={plain}'"
            )
        compiler = None
        if nvcc is not None:
            compiler = Nvcc(nvcc, FAST_MATH in options, keeps_ptx=is_emulated)
        elif device is None:
            warnings.append("there is no nvcc, so the CUDA source was not compiled")
        elif lack := self._why_nvcc_is_needed():
            text = f"there is no nvcc to make device code, and {lack}"
            raise cuda_toolkit.no_device_code(text, cuda_toolkit.GET_NVCC)
        return Tooling(
            tooling.target | {"arch": arch},
            Linking(tooling.linking.linker, compiler),
            (*tooling.versions, *cuda_toolkit.identity_of(nvcc)),
            tuple(warnings),
        )

    def script_set_up(self) -> str:
        if self._session.tvm.python == sys.executable:
            return cuda_set_up()
        return cuda_set_up(cuda_toolkit.find_nvcc())

    def plain_variables(self) -> dict[str, str]:
        if (nvcc := cuda_toolkit.find_nvcc()) is None:
            return {}
        return cuda_toolkit.variables_for(nvcc, keeps_ptx=self._case.device.is_emulated_gpu)

    def _why_nvcc_is_needed(self) -> str | None:
        """None if TVM can use NVRTC instead, which is possible only for a local GPU."""
        device = self._case.device
        if not device.is_local or device.is_emulated_gpu:
            return "this device cannot compile source"
        if FAST_MATH not in self._session.options_of(self._case):
            return "TVM always runs NVRTC with fast math"
        return self._session.tvm.nvrtc_problem
