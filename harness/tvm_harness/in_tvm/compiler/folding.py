"""Speeds up FoldConstant in a worker that builds one small graph at many levels."""

from typing import Any

import tvm
import tvm_ffi

from tvm_harness.wire import jobs

_BUILD = "tirx.build"


def share_folding(_: jobs.ShareFolding) -> None:
    """Cache the kernels that the pass compiles.

    It would otherwise compile them again on every run.
    """
    build, built = tvm.get_global_func(_BUILD), list[tuple[Any, Any]]()

    def build_once(kernel: Any, target: Any, *more: Any) -> Any:
        if more or not isinstance(kernel, tvm.tirx.PrimFunc) or target.kind.name != "llvm":
            return build(kernel, target, *more)
        for earlier, module in built:
            if tvm_ffi.structural_equal(earlier, kernel):
                return module
        built.append((kernel, build(kernel, target)))
        return built[-1][1]

    tvm_ffi.register_global_func(_BUILD, build_once, override=True)
