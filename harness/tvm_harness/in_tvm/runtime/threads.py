"""Controls the threads of TVM's runtime. It needs only that runtime."""

import mmap
import os
from collections.abc import Callable

import tvm
import tvm_ffi

from tvm_harness.wire.cores import keep_tvm_within_limits
from tvm_harness.wire.runs import THREADS_VARIABLE


def allow_several_threads() -> None:
    """Call this before the first parallel kernel, which fixes the size of the pool.

    TVM's default is half of the cores, so on two cores no race could ever show.
    """
    keep_tvm_within_limits()
    stated = os.environ.get(THREADS_VARIABLE) or os.environ.get("OMP_NUM_THREADS") or ""
    if (int(stated) if stated.isdecimal() else (os.cpu_count() or 1) // 2) < 2:
        os.environ[THREADS_VARIABLE] = "2"


def set_threads(
    count: int,
    function_named: Callable[[str], tvm_ffi.Function] = tvm.get_global_func,
    pool_size: int = 1,
) -> int:
    """Return how many threads are now in use.

    Listing cores is the only way to exceed TVM's default over RPC. Every call must list them again,
    or kernels silently run on one thread while the pool still reports more.
    """
    cores = [function_named("ffi.Array")(*map(str, range(pool_size)))] if pool_size > 1 else []
    function_named("runtime.config_threadpool")(1, count, *cores)
    return int(function_named("runtime.NumThreads")())


def may_use_threads(library: bytes | mmap.mmap) -> bool:
    """LLVM's optimiser removes this symbol from a library that has no parallel loop."""
    return library.find(b"TVMBackendParallelLaunch") >= 0
