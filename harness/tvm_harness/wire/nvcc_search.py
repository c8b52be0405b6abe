"""Finds nvcc, for the harness and for the scripts that it exports."""

import os
import shutil
import sysconfig
from pathlib import Path

_USUAL_CUDA_HOME = "/usr/local/cuda"


def find_nvcc() -> str | None:
    folders = [f"{toolkit}/bin" for toolkit in cuda_toolkits()]
    return shutil.which("nvcc") or shutil.which("nvcc", path=os.pathsep.join(folders))


def cuda_toolkits() -> list[str]:
    """CUDA_PATH and CUDA_HOME, or else the folders of NVIDIA's installer and pip."""
    homes = [os.environ.get(name) for name in ("CUDA_PATH", "CUDA_HOME")]
    of_pip = Path(sysconfig.get_path("platlib"), "nvidia", "cu13")
    return [home for home in homes if home] or [_USUAL_CUDA_HOME, str(of_pip)]
