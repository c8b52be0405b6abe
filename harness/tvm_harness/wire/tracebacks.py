"""Finds the line of TVM that raised an error, and words its traceback without local paths."""

import os
import sys
import traceback
from pathlib import Path

_MAX_FRAMES = 30
_NATIVE_FOLDERS = ("/src/", "/include/tvm/")
_PYTHON_FOLDERS = ("/site-packages/", "/dist-packages/")


def name_in_tvm(file: str) -> str | None:
    """A path such as `tvm/relax/expr.py` or `src/ir/op.cc`. None if the file is not TVM's."""
    package = Path(getattr(sys.modules.get("tvm"), "__file__", None) or "/tvm/_").parent
    if file.endswith(".py"):
        is_inside = Path(file).is_relative_to(package)
        return str(Path(file).relative_to(package.parent)) if is_inside else None
    if not file.endswith((".cc", ".h")) or "ffi" in file:
        return None
    start = max(f"/{file}".rfind(folder) for folder in _NATIVE_FOLDERS)
    return os.path.normpath(file[start:]) if start >= 0 else None


def source_of(error: BaseException) -> str | None:
    """The innermost frame in TVM, as `FILE:LINE`. TVM adds its C++ frames to a traceback."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if (name := name_in_tvm(frame.filename)) and frame.lineno:
            return f"{name}:{frame.lineno}"
    return None


def traceback_of(error: BaseException) -> str:
    """It starts at the first frame in TVM, and is empty if there is none."""
    ours = Path(__file__).parents[1]
    every = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in every if not Path(frame.filename).is_relative_to(ours)]
    first = next((n for n, frame in enumerate(frames) if name_in_tvm(frame.filename)), None)
    if first is None:
        return ""
    lines = ["Traceback (most recent call last):"]
    for frame in frames[first:][-_MAX_FRAMES:]:
        lines.append(f'  File "{_portable(frame.filename)}", line {frame.lineno}, in {frame.name}')
        lines += [f"    {frame.line}"] if frame.line else []
    return "\n".join([*lines, "".join(traceback.format_exception_only(error)).strip()])


def _portable(file: str) -> str:
    inside = (file.rpartition(folder)[2] for folder in _PYTHON_FOLDERS if folder in file)
    return name_in_tvm(file) or next(inside, Path(file).name)
