"""Detects a worker failure due to a full disk, which LLVM and linkers report as a crash."""

import re
import shutil
from pathlib import Path

_SAID = re.compile(
    "No space left on device|Disk quota exceeded|File too large|File size limit exceeded"
)
# With less free space, even the worker's last message may be missing from its log.
_MIN_FREE_BYTES = 2**18


def is_about_space(text: str) -> bool:
    return _SAID.search(text) is not None


def lack_of_space(scratch: Path, printed: str) -> str | None:
    if said := _SAID.search(printed):
        return f"a file could not be written, in {scratch.parent} or the cache: {said[0]}"
    if scratch.is_dir() and shutil.disk_usage(scratch).free < _MIN_FREE_BYTES:
        return f"the disk of {scratch.parent} is full"
    return None
