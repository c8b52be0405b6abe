"""Finds nvcc, and checks what it can build for."""

import os
import re
import shutil
import sysconfig
from pathlib import Path

from tvm_harness.core.result import Failure, FailureError, Outcome
from tvm_harness.workers.compiler.toolchain import output_of

GET_NVCC = "install the CUDA toolkit, or run: pip install 'cuda-toolkit[nvcc,cudart,cccl]==13.*'"
# TVM and nvcc read these while they compile.
_VARIABLES = ("TVM_CUDA", "TVM_KERNEL_", "NVCC_", "CUDAFE_FLAGS", "PTXAS_FLAGS")
_FOR_A_NANO = (
    "the preset jetson-nano-cpu or jetson-orin; a Nano's GPU stops at CUDA 10.2, "
    "and TVM's runtime needs 12.8"
)
_USUAL_HOME = "/usr/local/cuda"


def find_nvcc() -> str | None:
    """Search PATH, CUDA_PATH and CUDA_HOME, or else the folders of NVIDIA's installer and pip."""
    homes = [os.environ.get(name) for name in ("CUDA_PATH", "CUDA_HOME")]
    of_pip = Path(sysconfig.get_path("platlib"), "nvidia", "cu13")
    folders = [f"{home}/bin" for home in homes if home] or [f"{_USUAL_HOME}/bin", f"{of_pip}/bin"]
    return shutil.which("nvcc") or shutil.which("nvcc", path=os.pathsep.join(folders))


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
