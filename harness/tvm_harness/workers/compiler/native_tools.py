"""Builds the harness's own C and C++ sources against TVM's runtime, and keeps them in the cache."""

import platform
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from tvm_harness.core.device import LOCAL, DeviceSpec
from tvm_harness.core.errors import InfrastructureError
from tvm_harness.emulator import interface
from tvm_harness.emulator.libraries import NotCompiled, build_driver
from tvm_harness.store.cache import Cache
from tvm_harness.wire.jobs import Installation
from tvm_harness.workers.compiler.cuda_toolkit import find_cuda_runtime
from tvm_harness.workers.compiler.environment import TvmEnvironment
from tvm_harness.workers.compiler.toolchain import linker_for, output_of

_SOURCES = Path(__file__).with_name("native")
_RUNTIME = ("tvm_runtime", "tvm_runtime_extra", "tvm_ffi")
_ARM_TRIPLE = "aarch64-linux-gnu"


def runtime_libraries(kind: str) -> tuple[str, ...]:
    """Each kind of GPU has a runtime library of its own. Not every one of these exists."""
    return (*_RUNTIME, f"tvm_runtime_{kind}")


class NativeTools:
    def __init__(self, tvm: TvmEnvironment, cache: Cache) -> None:
        self._tvm = tvm
        self._cache = cache

    def probe(self, device: DeviceSpec, triple: str) -> Path:
        """A library that runs on a device, to identify it and to time models there."""
        return self._built(_build_probe, linker_for(device, triple), "probe.so")

    def model_runner(self, device: DeviceSpec, triple: str, kind: str) -> Path:
        return self.program(device, triple, kind, _SOURCES / "run_model.cc")

    def program(self, device: DeviceSpec, triple: str, kind: str, source: Path) -> Path:
        """A program for this machine that links only TVM's runtime, not its compiler or Python."""
        folders = [Path(folder) for folder in self._tvm.installation.runtime_folders]
        build = partial(_build_program, source, folders, runtime_libraries(kind))
        return self._built(build, linker_for(device, triple), f"{source.stem}-{kind}")

    def arm_program(self, device: DeviceSpec, source: Path) -> Path:
        """The same, with the runtime of TVM's aarch64 wheel."""
        build = partial(_build_program, source, [self.arm_server(device).parent], _RUNTIME)
        return self._built(build, linker_for(device, _ARM_TRIPLE), f"{source.stem}-arm")

    def emulator_variables(self) -> dict[str, str]:
        """The environment variables that make a program load the emulated CUDA driver."""
        compiler = linker_for(LOCAL, platform.machine())
        real_runtime = find_cuda_runtime()

        def build(folder: Path) -> None:
            try:
                build_driver(compiler, folder, real_runtime)
            except NotCompiled as error:
                raise InfrastructureError(f"the emulated GPU cannot be built: {error}") from None

        key = ("emulator", real_runtime, compiler, output_of(*compiler, "--version"))
        driver = self._cache.get("native", key, type(None), build).folder
        return interface.variables(compiler, driver, self._cache.folder_of("translations"))

    def arm_server(self, device: DeviceSpec) -> Path:
        """An RPC server, with the runtime libraries of TVM's aarch64 wheel beside it."""
        linker, versions = linker_for(device, _ARM_TRIPLE), self._tvm.installation.versions
        key = ("arm server", linker, versions["tvm"], versions["tvm-ffi"])
        entry = self._cache.get(
            "native", key, type(None), lambda folder: _build_arm_server(linker, versions, folder)
        )
        return entry.folder / "tvm-rpc-server"

    def _built(
        self,
        build: Callable[[Sequence[str], Installation, Path], None],
        linker: Sequence[str],
        name: str,
    ) -> Path:
        installed = self._tvm.installation
        key = (name, linker, installed.identity)
        entry = self._cache.get(
            "native", key, type(None), lambda folder: build(linker, installed, folder / name)
        )
        return entry.folder / name


def _build_probe(linker: Sequence[str], tvm: Installation, output: Path) -> None:
    includes = [f"-I{folder}" for folder in tvm.include_folders]
    # g++ applies -x only to the next file whose name ends in .c.
    files = sorted(_SOURCES.glob("probe/*.c"))
    sources = [word for file in files for word in ("-x", "c", str(file))]
    options = ["-shared", "-fPIC", "-O2", "-ffp-contract=fast"]
    _run([*linker, *options, *includes, *sources, "-ldl", "-o", str(output)])


def _build_program(
    source: Path,
    folders: Sequence[Path],
    names: Sequence[str],
    linker: Sequence[str],
    tvm: Installation,
    output: Path,
) -> None:
    names = [name for name in names if any((f / f"lib{name}.so").exists() for f in folders)]
    paths = [f"-Wl,-rpath,{folder}" for folder in folders]
    _link(linker, source, tvm.include_folders, folders, names, paths, output)


def _build_arm_server(linker: Sequence[str], versions: dict[str, str], folder: Path) -> None:
    wanted = [f"apache-tvm=={versions['tvm']}", f"apache-tvm-ffi=={versions['tvm-ffi']}"]
    platforms = [f"--platform=manylinux_2_{minor}_aarch64" for minor in (17, 24, 27, 28)]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        options = ["--quiet", "--no-deps", "--only-binary=:all:", *platforms, f"--dest={scratch}"]
        _run([sys.executable, "-m", "pip", "download", *options, *wanted])
        for wheel in scratch.glob("*.whl"):
            _unpack(wheel, folder, scratch)
        includes = [*scratch.glob("tvm_ffi/include"), *scratch.glob("tvm_ffi/3rdparty/*/include")]
        paths = ["-Wl,-rpath,$ORIGIN"]
        source = _SOURCES / "rpc_server.cc"
        _link(linker, source, includes, [folder], _RUNTIME, paths, folder / "tvm-rpc-server")


def _unpack(wheel: Path, libraries: Path, headers: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.namelist():
            name = Path(member).name
            if name in (f"lib{library}.so" for library in _RUNTIME):
                (libraries / name).write_bytes(archive.read(member))
            elif member.startswith("tvm_ffi/") and "/include/" in member:
                archive.extract(member, headers)


def _link(
    linker: Sequence[str],
    source: Path,
    includes: Sequence[str | Path],
    folders: Sequence[Path],
    libraries: Sequence[str],
    paths: Sequence[str],
    output: Path,
) -> None:
    command = [
        *linker,
        "-std=c++17",
        *(f"-I{folder}" for folder in includes),
        str(source),
    ]
    # The libraries register their functions when loaded, so the linker would drop them as unused.
    command += [
        "-Wl,--no-as-needed,--allow-shlib-undefined,--disable-new-dtags",
        *(f"-L{folder}" for folder in folders),
    ]
    _run([*command, *(f"-l{name}" for name in libraries), *paths, "-o", str(output)])


def _run(command: list[str]) -> None:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        lines = done.stderr.strip().splitlines()
        errors = [line for line in lines if "error" in line.lower()] or lines[-1:]
        name = "pip download" if "download" in command else Path(command[0]).name
        raise InfrastructureError(f"{name} failed: {' '.join(errors[:3])}")
