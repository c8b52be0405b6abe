"""Finds nvcc, and checks what it can build for."""

import os
import re
from pathlib import Path

from tvm_harness.core.result import Failure, FailureError, Outcome
from tvm_harness.emulator.interface import RUNTIME
from tvm_harness.wire.nvcc_search import cuda_toolkits
from tvm_harness.wire.nvcc_search import find_nvcc as find_nvcc
from tvm_harness.workers.compiler.toolchain import output_of

GET_NVCC = "install the CUDA toolkit, or run: pip install 'cuda-toolkit[nvcc,cudart,cccl]==13.*'"
# TVM and nvcc read these while they compile.
_VARIABLES = ("TVM_CUDA", "TVM_KERNEL_", "NVCC_", "CUDAFE_FLAGS", "PTXAS_FLAGS")
_FOR_A_NANO = (
    "the preset jetson-nano-cpu or jetson-orin; a Nano's GPU stops at CUDA 10.2, "
    "and TVM's runtime needs 12.8"
)


def variables_for(nvcc: str, keeps_ptx: bool) -> dict[str, str]:
    """The variables with which plain TVM uses this nvcc. The emulator needs the PTX to be kept."""
    path = os.pathsep.join([*os.get_exec_path(), str(Path(nvcc).parent)])
    flags = f"{os.environ.get('NVCC_APPEND_FLAGS', '')} -lineinfo --no-compress".strip()
    variables = {"PATH": path, "TVM_CUDA_COMPILE_MODE": "nvcc"}
    return variables | ({"NVCC_APPEND_FLAGS": flags} if keeps_ptx else {})


def find_cuda_runtime() -> Path | None:
    """NVIDIA's own runtime library."""
    beside_nvcc = [Path(nvcc).resolve().parents[1]] if (nvcc := find_nvcc()) else []
    toolkits = [*beside_nvcc, *map(Path, cuda_toolkits())]
    return next((path for each in toolkits for path in each.glob(f"lib*/{RUNTIME}")), None)


def identity_of(nvcc: str | None) -> tuple[str, str]:
    """Everything that affects device code, except its source."""
    variables = sorted(item for item in os.environ.items() if item[0].startswith(_VARIABLES))
    return output_of(nvcc, "--version") if nvcc else "", repr(variables)


def architectures(nvcc: str) -> list[str]:
    return sorted(output_of(nvcc, "--list-gpu-code").split(), key=lambda name: (len(name), name))


def check_architecture(arch: str, device_arch: str | None, nvcc: str | None) -> None:
    """Reject an architecture that the GPU or nvcc lacks. TVM itself would accept even sm_999."""
    plain, known = arch.rstrip("af"), architectures(nvcc) if nvcc else []
    if device_arch and (plain[:-1] != device_arch[:-1] or plain > device_arch):
        text = f"wrong architecture: the target is {arch}, and the GPU is {device_arch}"
        hint = "give the target as plain cuda, which takes the GPU's architecture"
        raise no_device_code(text, hint)
    if nvcc and known and plain not in known:
        release = re.search(r"release ([\d.]+)", output_of(nvcc, "--version"))
        toolkit = f"CUDA {release[1]}" if release else "this nvcc"
        is_old = (len(plain), plain) < (len(known[0]), known[0])
        verb = "no longer supports" if is_old else "does not know"
        text = f"{toolkit} {verb} {arch}; it builds for {', '.join(known)}"
        hint = f"put the nvcc of a toolkit that supports {arch} first on PATH"
        raise no_device_code(text, _FOR_A_NANO if plain == "sm_53" else hint)


def no_device_code(text: str, hint: str) -> FailureError:
    return FailureError(Failure(Outcome.DEVICE_ERROR, "codegen", text, hint=hint))
