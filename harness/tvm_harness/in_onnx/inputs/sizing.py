"""Finds sizes at which onnxruntime runs a model."""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx
from msgspec.structs import replace

from tvm_harness.core.errors import UsageError
from tvm_harness.core.model import InputInfo
from tvm_harness.in_onnx.inputs.feeding import feeds_for, input_bytes, plan_for
from tvm_harness.in_onnx.inputs.user_inputs import Given
from tvm_harness.in_onnx.models.graphs import all_tensors, declare
from tvm_harness.in_onnx.models.loading import load_model
from tvm_harness.in_onnx.reference.references import Feeds, ReferenceRunner
from tvm_harness.in_onnx.reference.runtime import ReferenceFailed
from tvm_harness.inputs.size_search import Dims, SizeSearch
from tvm_harness.inputs.sizes import SizePlan, free_symbols
from tvm_harness.wire.tensors import Value
from tvm_harness.workers.reference import jobs
from tvm_harness.workers.reference.criteria import has_loose_shapes

_MAX_SECONDS = 30
_MAX_INPUT_BYTES = 2**25
_FEW_ELEMENTS, _LARGEST_NUMBER = 8, 2**16


def find_sizes(job: jobs.FindSizes) -> Dims | None:
    model = load_model(job.file)
    spec = replace(job.spec, manifest=replace(job.spec.manifest, dims={}))
    job = jobs.FindSizes(spec, job.file, job.info, job.sizes, job.seed, job.near)
    plan = plan_for(spec, job.info, job.sizes, {}, [])
    declare(model, plan.declared)
    found = workable_plan(job, model, {}, plan, job.near)
    return {name: found.dims[name] for name in free_symbols(job.info.inputs)} if found else None


def workable_plan(
    job: jobs.ComputeReference | jobs.FindSizes,
    model: onnx.ModelProto,
    given: Given,
    plan: SizePlan,
    near: Dims,
) -> SizePlan | None:
    """Change only the sizes that `plan` guessed, starting from those in `near`."""
    spec, info = job.spec, job.info

    def plan_at(dims: Dims) -> SizePlan:
        sizes = replace(job.sizes, dims=job.sizes.dims | {n: dims[n] for n in plan.guessed})
        return replace(plan_for(spec, info, sizes, dict(given), []), guessed=plan.guessed)

    def feeds_at(dims: Dims) -> Feeds | None:
        sized = plan_at(dims)
        if sum(input_bytes(each, sized) for each in info.inputs) > _MAX_INPUT_BYTES:
            return None
        return feeds_for(spec, model, info, given, sized, job.seed)

    start = {name: plan.dims[name] for name in free_symbols(info.inputs)}
    start |= {name: size for name, size in near.items() if name in plan.guessed}
    sizer = Sizer(model, job.file.parent, info.inputs, feeds_at, not has_loose_shapes(info))
    found = sizer.near(start, plan.guessed)
    return plan_at(found) if found else None


class Sizer:
    """All of its searches share one time limit. `feeds_at` returns None if a size is too large."""

    def __init__(
        self,
        model: onnx.ModelProto,
        folder: Path,
        inputs: Sequence[InputInfo],
        feeds_at: Callable[[Dims], Feeds | None],
        needs_elements: bool = False,
    ) -> None:
        self._needs_elements, self._node_count = needs_elements, len(model.graph.node)
        numbered = onnx.ModelProto()
        numbered.CopyFrom(model)
        for position, node in enumerate(numbered.graph.node):
            node.name = str(position)
        self._runner = ReferenceRunner(numbered, folder)
        self._inputs, self._feeds_at, self._numbers = inputs, feeds_at, _numbers_in(model.graph)
        self._deadline = time.monotonic() + _MAX_SECONDS

    def near(self, start: Dims, free: Sequence[str]) -> Dims | None:
        return SizeSearch(self._inputs, free, self._numbers, self._reach, self.has_time).run(start)

    def has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def _reach(self, dims: Dims) -> int | None:
        try:
            if (feeds := self._feeds_at(dims)) is None:
                return -1
            outputs = self._runner.run(feeds)
        except ReferenceFailed as refused:
            return int(refused.node) if refused.node and refused.node.isdigit() else -1
        except UsageError:
            return -1
        return self._node_count if self._needs_elements and is_emptied(outputs) else None


def is_emptied(outputs: Sequence[Value]) -> bool:
    """Whether an output is empty, as when strides consume a small input.

    Empty outputs always match.
    """
    return all(isinstance(value, np.ndarray) and not value.size for value in outputs)


def _numbers_in(graph: onnx.GraphProto) -> list[int]:
    """The sizes in its weights and constant shapes, and their square roots for square grids."""
    numbers = set[int]()
    for tensor in all_tensors(graph):
        numbers.update(tensor.dims)
        is_shape = tensor.data_type == tensor.INT64 and math.prod(tensor.dims) <= _FEW_ELEMENTS
        if is_shape and not tensor.external_data:
            numbers.update(onnx.numpy_helper.to_array(tensor).ravel().tolist())
    numbers = {number for number in numbers if 0 < number <= _LARGEST_NUMBER}
    return sorted(numbers | {math.isqrt(n) for n in numbers if math.isqrt(n) ** 2 == n})
