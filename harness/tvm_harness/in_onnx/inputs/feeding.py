"""Chooses the sizes of one input set, and fills it with values."""

import math
from pathlib import Path

import numpy as np
import onnx

from tvm_harness.core.case import Sizes
from tvm_harness.core.errors import UsageError
from tvm_harness.core.model import InputInfo, ModelInfo, ModelSpec
from tvm_harness.core.units import format_bytes
from tvm_harness.in_onnx.inputs.user_inputs import Given
from tvm_harness.in_onnx.inputs.uses import Uses
from tvm_harness.inputs.sizes import SizePlan, fit, plan_sizes
from tvm_harness.inputs.values import Use, generate
from tvm_harness.store.files import shown
from tvm_harness.wire.tensors import Value, dtype_named
from tvm_harness.wire.words import format_shape


def plan_for(
    spec: ModelSpec, info: ModelInfo, sizes: Sizes, given: Given, warnings: list[str]
) -> SizePlan:
    """Also remove from `given` the values that conflict with sizes on the command line."""
    asked = {name: (shape, f"{shown(spec.path)}: --shape") for name, shape in sizes.shapes.items()}
    chosen = dict(sizes.dims)
    for each in info.inputs:
        if each.name in asked:
            found: dict[str, int] = {}
            fit(each, asked[each.name][0], found, asked[each.name][1])
            chosen |= found
    bound, shapes = {}, {}
    for each in info.inputs:
        if each.kind != "tensor":
            continue
        rule = spec.manifest.inputs.get(each.name)
        if rule and rule.shape is not None:
            fit(each, rule.shape, {}, shown(spec.path))
            bound[each.name] = (_resized(each, rule.shape, chosen), shown(spec.path))
        value, origin = given.get(each.name, (None, ""))
        if isinstance(value, np.ndarray):
            fit(each, value.shape, {}, origin)
            if _resized(each, value.shape, chosen) == value.shape:
                shapes[each.name] = (value.shape, origin)
            else:
                del given[each.name]
                warnings.append(f"input {each.name!r} was generated: {origin} has another size")
    return plan_sizes(info.inputs, bound | asked, sizes.dims, shapes, spec.manifest.dims)


def _resized(info: InputInfo, shape: tuple[int, ...], dims: dict[str, int]) -> tuple[int, ...]:
    pairs = zip(info.dims or shape, shape, strict=True)
    return tuple(dims.get(dim, size) if isinstance(dim, str) else size for dim, size in pairs)


def input_bytes(info: InputInfo, plan: SizePlan) -> int:
    return math.prod(plan.shapes.get(info.name, ())) * dtype_named(info.dtype).itemsize


def check_memory(spec: ModelSpec, info: ModelInfo, plan: SizePlan, limit: int) -> None:
    total = 0
    for each in info.inputs:
        shape, size = plan.shapes.get(each.name, ()), input_bytes(each, plan)
        total += size
        if total > limit:
            what = f"input {each.name!r} of shape {format_shape(shape)} needs {format_bytes(size)}"
            over = f"which takes the inputs over the memory limit of {format_bytes(limit)}"
            raise UsageError(f"{shown(spec.path)}: {what}, {over} (--memory-limit)")


def feeds_for(
    spec: ModelSpec,
    model: onnx.ModelProto,
    info: ModelInfo,
    given: Given,
    plan: SizePlan,
    seed: int,
) -> dict[str, Value]:
    uses, feeds = Uses(model, plan.shapes), dict[str, Value]()
    for each in info.inputs:
        rule = spec.manifest.inputs.get(each.name)
        if each.name in given:
            feeds[each.name] = given[each.name][0]
            continue
        use = Use(*rule.range) if rule and rule.range else uses.of(each)
        element = tuple(plan.dims[d] if isinstance(d, str) else d for d in each.dims or (3,))
        shape = plan.shapes.get(each.name, element)
        try:
            value = generate(each, shape, use, Path(spec.name).stem, seed)
        except ValueError as error:
            cause = f"no {each.dtype} values can be drawn for input {each.name!r}: {error}"
            raise UsageError(f"{shown(spec.path)}: {cause}") from None
        feeds[each.name] = [value, value.copy()] if each.kind == "sequence" else value
    return feeds
