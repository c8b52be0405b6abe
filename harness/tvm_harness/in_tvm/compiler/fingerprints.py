"""Hashes everything that TVM's Python passes to its code generators, without generating the code.

Two builds with the same fingerprint and the same native libraries give the same library, however
their Python differs. Python can run at any point, so no list of files could tell that.
"""

import hashlib
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import FrameType

import tvm
import tvm_ffi
from tvm import IRModule, relax
from tvm.support import nvcc
from tvm.target import Target

from tvm_harness.in_tvm.compiler import exporting
from tvm_harness.in_tvm.compiler.pipeline import generate
from tvm_harness.in_tvm.compiler.tracing import Trace
from tvm_harness.wire.build_spec import Linking

_LLVM, _CUDA = "target.build.llvm", "tvm_callback_cuda_compile"


def fingerprint_of(lowered: IRModule, target: Target, linking: Linking, trace: Trace) -> str:
    """It runs every TIR pass, but gives LLVM an empty module and gives nvcc nothing."""
    digest = hashlib.sha256()
    build = tvm.get_global_func(_LLVM)
    hosts: list[Target] = []

    def record(module: IRModule, host: Target) -> tvm.runtime.Module:
        options = tvm.transform.PassContext.current().config
        code = tvm_ffi.structural_hash(module, map_free_vars=True)
        digest.update(f"{code} {host} {options}".encode())
        hosts.append(host)
        return build(tvm.IRModule(), host)

    if linking.nvcc:
        tvm.register_global_func(_CUDA, lambda source: source.encode(), override=True)
    tvm.register_global_func(_LLVM, record, override=True)
    try:
        executable = generate(lowered, target, trace)
    finally:
        tvm.register_global_func(_LLVM, build, override=True)
    # The VM's bytecode, the weights and any device code.
    digest.update(exporting.packed(executable.mod))
    digest.update(repr(_last_steps(hosts[-1] if hosts else None, target, linking)).encode())
    return digest.hexdigest()


def _last_steps(host: Target | None, target: Target, linking: Linking) -> list[object]:
    """Python can also wrap LLVM, the linker and nvcc, so an empty model goes through those steps.

    The result is that model's library, and the files of all the Python that ran for it.
    """
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "empty.so")

        def export() -> None:
            kernels = host and tvm.get_global_func(_LLVM)(tvm.IRModule(), host)
            linked = relax._ffi_api.VMLink(relax.ExecBuilder(), target, kernels, [], {})
            exporting.export(relax.VMExecutable(linked), target, library, linking)

        files = _files_run_by(export)
        # An archive of objects contains the time at which it was made.
        contents = [library.read_bytes()] if linking.linker else []
    if linking.nvcc:
        files |= {nvcc.compile_cuda.__code__.co_filename, nvcc.__file__}
    contents += [Path(name).read_bytes() for name in files if Path(name).is_file()]
    variables = [item for item in os.environ.items() if item[0].startswith("NVCC_")]
    return [sorted(hashlib.sha256(each).digest() for each in contents), sorted(variables)]


def _files_run_by(work: Callable[[], None]) -> set[str]:
    """Python's own modules are left out, because which of them run depends on their caches."""
    files = set[str]()

    def note(frame: FrameType, *_: object) -> None:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in sys.stdlib_module_names:
            files.add(frame.f_code.co_filename)

    sys.setprofile(note)
    try:
        work()
    finally:
        sys.setprofile(None)
    return files
