"""Shares this machine's GPU among the workers of all runs, within the GPU's memory."""

import contextlib
import math
import os
from collections.abc import Iterator
from contextvars import ContextVar

from tvm_harness.core.units import slug
from tvm_harness.wire.cuda_driver import VISIBLE_GPUS
from tvm_harness.workers import locks
from tvm_harness.workers.fork_server import chosen_gpu

_PARTS = 32
# The memory of a process's CUDA context, and of the weights plus the tensors computed from them.
_CONTEXT_BYTES, _COPIES_OF_WEIGHTS = 2**30, 4
_has_whole_gpu = ContextVar("has_whole_gpu", default=False)


def share_needed(weight_bytes: int, gpu_bytes: int) -> float:
    """If the GPU's memory size is not known yet, a small GPU is assumed."""
    return (_CONTEXT_BYTES + _COPIES_OF_WEIGHTS * weight_bytes) / (gpu_bytes or 4 * _CONTEXT_BYTES)


@contextlib.contextmanager
def share_of_the_gpu(share: float) -> Iterator[None]:
    """A thread that has the whole GPU already takes its shares from that."""
    if _has_whole_gpu.get():
        yield
        return
    gpu = chosen_gpu.get() or os.environ.get(VISIBLE_GPUS, "0").partition(",")[0]
    name = f"gpu-{slug(gpu)}"
    wanted = min(max(math.ceil(share * _PARTS), 1), _PARTS)
    with locks.some_of(name, wanted, _PARTS):
        token = _has_whole_gpu.set(wanted == _PARTS)
        try:
            yield
        finally:
            _has_whole_gpu.reset(token)
