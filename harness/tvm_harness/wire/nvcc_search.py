"""Finds nvcc, for the harness and for the scripts that it exports."""

import os
import shutil
import sysconfig
from pathlib import Path

_USUAL_CUDA_HOME = "/usr/local/cuda"


def find_nvcc() -> str | None:
    """Search PATH, CUDA_PATH and CUDA_HOME, or else the folders of NVIDIA's installer and pip."""
    homes = [os.environ.get(name) for name in ("CUDA_PATH", "CUDA_HOME")]
    of_pip = Path(sysconfig.get_path("platlib"), "nvidia", "cu13")
    usual = [f"{_USUAL_CUDA_HOME}/bin", f"{of_pip}/bin"]
    folders = [f"{home}/bin" for home in homes if home] or usual
    return shutil.which("nvcc") or shutil.which("nvcc", path=os.pathsep.join(folders))
