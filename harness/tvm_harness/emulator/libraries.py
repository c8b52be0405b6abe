"""Compiles the driver, and the library for each module that it is asked to load."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tvm_harness.emulator.images import read_image
from tvm_harness.emulator.translation import translate

_SOURCES = Path(__file__).with_name("native")
# TVM's wheel links the first library with this symbol version, and the second with none.
_RUNTIME, _DRIVER = "libcudart.so.13", "libcuda.so.1"
_LIBRARY = ("-shared", "-fPIC", "-fno-strict-aliasing", "-fwrapv")
# Only the multiplies and adds that the PTX fuses are fused. ptxas also fuses others, but which
# ones is its own choice.
_FOR_KERNELS = ("-O1", "-march=native", "-ffp-contract=off", "-fno-math-errno", "-fno-plt", "-w")


class NotCompiled(Exception):
    pass


def build_driver(compiler: Sequence[str], folder: Path) -> None:
    """The folder then serves as LD_LIBRARY_PATH."""
    whole = "".join(f'#include "{path.name}"\n' for path in sorted(_SOURCES.glob("*.cc")))
    names = [f"-Wl,-soname,{_RUNTIME}", "-Wl,-Bsymbolic-functions"]
    names += ["-Xlinker", f"--version-script={_SOURCES / 'exports.map'}"]
    options = ["-std=c++17", "-O2", "-fno-semantic-interposition", "-x", "c++", "-", *names]
    _compile(compiler, whole, options, folder / _RUNTIME)
    alias = ["-x", "c", "-", "-x", "none", "-Wl,--no-as-needed", str(folder / _RUNTIME)]
    _compile(compiler, "", [*alias, f"-Wl,-soname,{_DRIVER}"], folder / _DRIVER)


def library_for(content: bytes, compiler: Sequence[str], driver: Path, kept: Path) -> Path:
    """`kept` is a cache, with one folder for each module that was translated before."""
    image = read_image(content)
    # A cache may be shared by machines whose CPUs have other instructions.
    features = re.findall(r"(?m)^(?:flags|Features).*", Path("/proc/cpuinfo").read_text())[:1]
    folder = kept / hashlib.sha256(repr((image, driver, features)).encode()).hexdigest()[:32]
    library = folder / "kernels.so"
    if not library.exists():
        folder.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(dir=kept, suffix=".partial"))
        options = [*_FOR_KERNELS, "-x", "c", "-", "-x", "none", str(driver / _RUNTIME)]
        options += ["-nodefaultlibs", "-lm", "-lc", "-lgcc"]
        try:
            _compile(compiler, translate(image), options, partial / library.name)
            (partial / library.name).replace(library)
        finally:
            shutil.rmtree(partial)
    os.utime(folder)
    return library


def _compile(compiler: Sequence[str], source: str, options: list[str], output: Path) -> None:
    command = [*compiler, *_LIBRARY, f"-I{_SOURCES}", *options, "-o", str(output)]
    done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    if done.returncode:
        lines = done.stderr.strip().splitlines()
        errors = [line for line in lines if "error" in line.lower()] or lines[-1:]
        raise NotCompiled(f"{Path(compiler[0]).name} failed: {' '.join(errors[:2])}")
