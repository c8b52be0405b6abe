"""Describes this machine in the form in which a remote device describes itself."""

import platform
from functools import cache
from pathlib import Path


@cache
def this_system() -> str:
    return f"{platform.machine()}\n{Path('/proc/cpuinfo').read_text()}"
