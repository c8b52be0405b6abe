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
from tvm_harness.emulator.interface import RUNTIME
from tvm_harness.emulator.translation import translate

_SOURCES = Path(__file__).with_name("native")
# TVM's wheel links the runtime with a symbol version, and the driver with none. The last is NVML.
_ALIASES = ("libcuda.so.1", "libnvidia-ml.so.1")
_LIBRARY = ("-shared", "-fPIC", "-fno-strict-aliasing", "-fwrapv")
# Only the multiplies and adds that the PTX fuses are fused. ptxas also fuses others, but which
# ones is its own choice.
_FOR_KERNELS = ("-O1", "-march=native", "-ffp-contract=off", "-fno-math-errno", "-fno-plt", "-w")


class NotCompiled(Exception):
    pass


def build_driver(compiler: Sequence[str], folder: Path, real_runtime: Path | None) -> None:
    """The folder then serves as LD_LIBRARY_PATH."""
    (stubs := folder / "stubs.c").write_text(_stubs_for(real_runtime) if real_runtime else "")
    whole = "".join(f'#include "{path.name}"\n' for path in sorted(_SOURCES.glob("*.cc")))
    names = [f"-Wl,-soname,{RUNTIME}", "-Wl,-Bsymbolic-functions"]
    names += ["-Xlinker", f"--version-script={_SOURCES / 'exports.map'}"]
    options = ["-std=c++17", "-O2", "-fno-semantic-interposition", "-x", "c++", "-", *names]
    options += ["-w", "-x", "c", str(stubs)]
    _compile(compiler, whole, options, folder / RUNTIME)
    alias = ["-x", "c", "-", "-x", "none", "-Wl,--no-as-needed", str(folder / RUNTIME)]
    for name in _ALIASES:
        _compile(compiler, "", [*alias, f"-Wl,-soname,{name}"], folder / name)


def _stubs_for(real_runtime: Path) -> str:
    """The runtime's other functions return "not supported", so that PyTorch can be imported."""
    names = re.findall(rb"(?<=\0)(?:__)?cuda[A-Z]\w+(?=\0)", real_runtime.read_bytes())
    stub = "__attribute__((weak)) int {}() {{ return 801; }}\n"
    return "".join(stub.format(name.decode()) for name in sorted(set(names)))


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
        options = [*_FOR_KERNELS, "-x", "c", "-", "-x", "none", str(driver / RUNTIME)]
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
