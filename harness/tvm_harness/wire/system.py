"""Describes this machine in the form in which a remote device describes itself."""

import platform
import sys
from functools import cache
from pathlib import Path


@cache
def this_system() -> str:
    return f"{platform.machine()}\n{Path('/proc/cpuinfo').read_text()}"


def unsupported_system() -> str | None:
    if (name := str(sys.platform)) == "linux":
        return None
    name = {"darwin": "macOS", "win32": "Windows"}.get(name, name)
    return (
        f"tvm-harness runs only on Linux, not on {name}; use a Linux container or virtual machine"
    )
