"""Replaces the CUDA source in a library's serialised imports with device code."""

import struct
from collections.abc import Callable

import tvm

from tvm_harness.wire.serving import announce_stage
from tvm_harness.wire.worker_errors import Cause, JobError


def cuda_sources(module: tvm.runtime.Module) -> list[str]:
    own = [module.inspect_source()] if module.kind == "cuda" else []
    return own + [source for inner in module.imports for source in cuda_sources(inner)]


def with_device_code(
    imports: memoryview, sources: list[str], compiled_of: Callable[[str], bytes]
) -> bytes:
    """The serialised imports, with a cubin in place of each CUDA source.

    Without a driver, TVM keeps the source, which a device could compile only through Python. TVM
    has no function that creates a module from a cubin, so the blob is edited. In it, a CUDA module
    is its kind followed by one string: the format, the table of kernels, and the code.
    """
    announce_stage("codegen", "nvcc")
    blob = bytes(imports[8:])
    kind = _sized(b"cuda")
    for source in sources:
        code = _sized(source.encode())
        end = blob.find(code)
        if end < 0:
            continue  # TVM has compiled this one already
        form = blob.rfind(kind, 0, end)
        body = blob[form : end + len(code)]
        if not blob[:form].endswith(kind + struct.pack("<Q", len(body))):
            raise JobError(Cause.HARNESS, "this TVM serialises CUDA modules in an unknown way")
        compiled = _sized(b"cubin") + blob[form + len(kind) : end] + _sized(compiled_of(source))
        blob = blob[: form - 8] + _sized(compiled) + blob[end + len(code) :]
    return _sized(blob)


def _sized(content: bytes) -> bytes:
    return struct.pack("<Q", len(content)) + content
