"""Times loaded libraries with TVM's evaluator, which runs on the device and synchronises it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tvm

from tvm_harness.in_tvm import remote, running
from tvm_harness.in_tvm.relax_types import size_at
from tvm_harness.wire import jobs, tensors

_SAVED = "timed"
_LONG_SECONDS = 0.03
_arguments: dict[Path, list[Any]] = {}


def bind_inputs(job: jobs.BindInputs) -> None:
    # Both builds read the same tensors, so that memory alignment favours neither.
    if job.inputs not in _arguments:
        _arguments[job.inputs] = running.send_inputs(job.inputs)
    machine = running.machines[job.name]
    machine.save_function("main", _SAVED, *_arguments[job.inputs], include_return=False)


def sample(job: jobs.Sample) -> list[float]:
    """The evaluator does one extra warm-up run first."""
    remote.begin("run", None)
    evaluator = running.machines[job.name].time_evaluator(
        _SAVED, running.device, job.runs, job.count
    )
    return [float(seconds) for seconds in evaluator().results]


def time_kernels(job: jobs.TimeKernels) -> dict[str, float]:
    seconds, library = {}, running.libraries[job.name]
    if job.probe is None:
        library = library.imports[0]
    else:
        imports = remote.load_library(job.probe)["imports"](library)
        library = remote.session.get_function("ffi.ArrayGetItem")(imports, 0)
    for kernel, listed in json.loads(job.listing.read_text()).items():
        if None in listed["arguments"]:
            continue
        shapes = [[size_at(size, job.dims) for size in sizes] for _, sizes in listed["arguments"]]
        if not any(None in shape for shape in shapes):
            dtypes = [dtype for dtype, _ in listed["arguments"]]
            seconds[kernel] = listed["calls"] * _time_kernel(library, kernel, dtypes, shapes)
    return seconds


def time_candidate(job: jobs.TimeCandidate) -> float:
    library = running.load_library(job.library)
    return _time_kernel(library, "main", job.candidate.dtypes, job.candidate.shapes)


def _time_kernel(library: Any, kernel: str, dtypes: Sequence[str], shapes: Sequence[Any]) -> float:
    remote.begin("run", None)
    # Zero is a valid index. 0.5 is safe to divide by, and is not slow to compute with.
    pairs = zip(map(tensors.dtype_named, dtypes), shapes, strict=True)
    values = [np.full(shape, 0.5 if "float" in dtype.name else 0, dtype) for dtype, shape in pairs]
    arguments = [tvm.runtime.tensor(value, running.device) for value in values]

    def best_of(count: int) -> float:
        evaluator = library.time_evaluator(kernel, running.device, 1, count, min_repeat_ms=1)
        return float(min(evaluator(*arguments).results))

    # One interruption can multiply a short time, but hardly affects a long one.
    seconds = best_of(1)
    return seconds if seconds > _LONG_SECONDS else min(seconds, best_of(6))
