"""Speeds up FoldConstant in a worker that builds one small graph at many levels."""

from collections import defaultdict
from typing import Any

import tvm
import tvm_ffi
from tvm.target import Target
from tvm.tirx import PrimFunc

from tvm_harness.wire import jobs

_BUILD = "tirx.build"


def share_folding(_: jobs.ShareFolding) -> None:
    """Cache the kernels that the pass compiles.

    It would otherwise compile them again on every run.
    """
    build = tvm.get_global_func(_BUILD)
    built = defaultdict[str, list[tuple[PrimFunc, tvm.runtime.Module]]](list)

    def build_once(kernel: PrimFunc, target: Target, *more: Any) -> tvm.runtime.Module:
        if more or not isinstance(kernel, tvm.tirx.PrimFunc):
            return build(kernel, target, *more)
        for earlier, library in built[str(target)]:
            if tvm_ffi.structural_equal(earlier, kernel):
                return library
        library = build(kernel, target)
        built[str(target)].append((kernel, library))
        return library

    tvm_ffi.register_global_func(_BUILD, build_once, override=True)
