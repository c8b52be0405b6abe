"""Links an executable into one library, with CUDA source replaced by device code."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm import relax
from tvm.support import cc, tar
from tvm.target import Target

from tvm_harness.in_tvm.backends.cuda_modules import cuda_sources, with_device_code
from tvm_harness.in_tvm.backends.device_code import cubin_of
from tvm_harness.wire.build_spec import Linking
from tvm_harness.wire.serving import announce_stage

_C_LIBRARIES = ("-nodefaultlibs", "-lm", "-lc", "-lgcc")
_LARGE_BYTES = 2**30
_ASSEMBLY = """\
    .section {section}
    .globl {symbol}
    .type {symbol}, %object
    .balign 16
{symbol}:
    .incbin "{path}"
    .section .note.GNU-stack, "", %progbits
"""


def export(
    executable: relax.VMExecutable,
    target: Target,
    library: Path,
    linking: Linking,
    weight_bytes: int = 0,
) -> None:
    """With no linker, the file is an archive of the objects."""
    linker = linking.linker
    packing = dict[str, Any]()
    if linking.nvcc and (sources := cuda_sources(executable.mod)):
        compile_one = partial(cubin_of, linking.nvcc, target)
        blob = with_device_code(packed(executable.mod), sources, compile_one)
        packing["fpack_imports"] = lambda *given: _assembly_for(blob, Path(given[-1]))
    elif weight_bytes > _LARGE_BYTES:
        packing["fpack_imports"] = lambda *given: _assembly_for(
            packed(executable.mod), Path(given[-1])
        )

    def link(output: str, objects: list[str], options: Sequence[str] = ()) -> None:
        if linker is None:
            tar.tar(output, objects)
        else:
            # Generated code needs no C++ library, and reading libstdc++ takes half of a small link.
            # Only GCC is sure to have a libgcc.
            is_gcc = len(linker) == 1 and re.fullmatch(r"(.*-)?g\+\+", Path(linker[0]).name)
            is_plain = is_gcc and all(name.endswith(".o") for name in objects)
            objects = [*objects, *_C_LIBRARIES] if is_plain else objects
            cc.create_shared(output, objects, options=[*linker[1:], *options], cc=linker[0])

    announce_stage("export")
    executable.export_library(str(library), fcompile=link, **packing)


def packed(module: tvm.runtime.Module) -> memoryview:
    """The serialised imports, with their length first."""
    return np.from_dlpack(tvm.get_global_func("runtime.ModulePackImportsToTensor")(module)).data


def _assembly_for(blob: bytes | memoryview, folder: Path) -> str:
    data = folder / "imports.bin"
    source = folder / "imports.s"
    data.write_bytes(blob)
    symbol = tvm.get_global_func("runtime.ModuleImportsBlobName")()
    # Code addresses its data with 32-bit offsets, so large weights must come after all other data.
    section = '.ldata, "aw"' if len(blob) > _LARGE_BYTES else ".rodata"
    quoted = str(data).replace("\\", "\\\\").replace('"', '\\"')
    source.write_text(
        _ASSEMBLY.format(section=section, symbol=symbol, path=quoted), encoding="utf-8"
    )
    return str(source)
