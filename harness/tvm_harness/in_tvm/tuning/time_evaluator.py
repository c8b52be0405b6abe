"""Times tuning candidates with TVM's evaluator, which runs on the device and synchronises it."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import tvm

from tvm_harness.in_tvm.runtime import remote, running
from tvm_harness.wire import jobs, tensors
from tvm_harness.wire.tensors import Tensor

_LONG_SECONDS = 0.03
_PAIRS = 7


def time_candidate(job: jobs.TimeCandidate) -> float:
    library = running.load_library(job.library)
    remote.begin("run", None)

    def uniform(dtype_name: str, shape: Sequence[int]) -> Tensor:
        # 0.5 is safe to divide by, and is not slow to compute with.
        value = 0.5 if "float" in dtype_name else _safe_integer(job.arguments)
        return np.full(shape, value, tensors.dtype_named(dtype_name))

    arguments = _arguments_for(job.arguments, uniform)

    def best_of(count: int) -> float:
        evaluator = library.time_evaluator("main", running.device, 1, count, min_repeat_ms=1)
        return float(min(evaluator(*arguments).results))

    # One interruption can multiply a short time, but hardly affects a long one.
    seconds = best_of(1)
    return seconds if seconds > _LONG_SECONDS else min(seconds, best_of(6))


def compare_candidates(job: jobs.CompareCandidates) -> list[float] | None:
    """Both are timed in turn, so that a change in the machine's load affects them alike."""
    libraries = [running.load_library(path) for path in (job.library, job.best_library)]
    remote.begin("run", None)
    random = partial(_random_argument, safe_integer=_safe_integer(job.arguments))
    results = []
    for library in libraries:
        arguments = _arguments_for(job.arguments, random)
        library["main"](*arguments)
        results.append([each.numpy() for each in arguments if not isinstance(each, int)])
    if not all(map(partial(_are_alike, job.tolerances), *results)):
        return None
    evaluators = [
        each.time_evaluator("main", running.device, 1, 2, min_repeat_ms=1) for each in libraries
    ]
    ratios = list[float]()
    while len(ratios) < _PAIRS and (len(ratios) < 2 or min(ratios) < 1):
        step = -1 if len(ratios) % 2 else 1
        new, old = [min(each(*arguments).results) for each in evaluators[::step]][::step]
        ratios.append(new / old)
    return ratios


def _arguments_for(
    wanted: jobs.KernelArguments, make: Callable[[str, Sequence[int]], Tensor]
) -> list[int | tvm.runtime.Tensor]:
    return [
        shape[0] if dtype == jobs.SIZE else tvm.runtime.tensor(make(dtype, shape), running.device)
        for dtype, shape in zip(wanted.dtypes, wanted.shapes, strict=True)
    ]


def _safe_integer(arguments: jobs.KernelArguments) -> int:
    """An integer may be an index, and only zero is sure to be valid. But it is no valid divisor."""
    return 1 if arguments.has_divisor else 0


def _random_argument(dtype_name: str, shape: Sequence[int], safe_integer: int) -> Tensor:
    dtype = tensors.dtype_named(dtype_name)
    random = np.random.default_rng(len(shape))
    if "float" in dtype.name:
        return np.asarray(random.uniform(0.25, 1, shape)).astype(dtype)
    # Narrow integers are quantized data, and not indices.
    low, high = (1, 16) if dtype.itemsize < 4 else (safe_integer, safe_integer + 1)
    return np.asarray(random.integers(low, high, shape)).astype(dtype)


def _are_alike(tolerances: dict[str, float], first: Tensor, second: Tensor) -> bool:
    """Two schedules may add in different orders, so their floats may differ by rounding."""
    if "float" not in first.dtype.name:
        return bool(np.array_equal(first, second))
    tolerance = tolerances.get(first.dtype.name, 0.0)
    first = first.astype(np.float64)
    second = second.astype(np.float64)
    scale = np.abs(second[np.isfinite(second)]).max(initial=0)
    return bool(np.allclose(first, second, rtol=0, atol=tolerance * scale, equal_nan=True))
