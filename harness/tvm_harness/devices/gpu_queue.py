"""Lets the workers of every run on this machine share its GPU, as far as its memory goes."""

import contextlib
import math
import os
from collections.abc import Iterator

from tvm_harness.core.units import slug
from tvm_harness.workers import locks

_PARTS = 32
# A process's own context, and the weights with the tensors that are made of them.
_CONTEXT_BYTES, _COPIES_OF_WEIGHTS = 2**30, 4


def share_needed(weight_bytes: int, gpu_bytes: int) -> float:
    """Before the GPU has told its size, it is taken for a small one."""
    return (_CONTEXT_BYTES + _COPIES_OF_WEIGHTS * weight_bytes) / (gpu_bytes or 4 * _CONTEXT_BYTES)


@contextlib.contextmanager
def share_of_the_gpu(share: float) -> Iterator[None]:
    name = f"gpu-{slug(os.environ.get('CUDA_VISIBLE_DEVICES', '0').partition(',')[0])}"
    with locks.some_of(name, min(max(math.ceil(share * _PARTS), 1), _PARTS), _PARTS):
        yield
