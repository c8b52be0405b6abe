"""Changes a graph's sizes or element type consistently in all of its tensors."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tvm_harness.hunt.generator.evaluating import stretched
from tvm_harness.hunt.generator.graph_spec import GraphSpec
from tvm_harness.wire.tensors import Tensor

# The inputs and attributes whose values are sizes.
_SIZES = ("shape", "sizes", "input", "size", "group", "num_groups")


def data_of(spec: GraphSpec) -> dict[str, Tensor]:
    settings = spec.settings
    return {name: value for name, value in spec.leaves.items() if name not in settings}


def sizes_of(spec: GraphSpec) -> list[int]:
    """The distinct sizes, largest first."""
    return sorted({size for value in data_of(spec).values() for size in value.shape})[::-1]


def resized(spec: GraphSpec, sizes: Mapping[int, int]) -> GraphSpec:
    def mapped(value: Any) -> Any:
        return np.vectorize(lambda size: sizes.get(size, size), otypes=[np.int64])(value)

    leaves = data_of(spec)
    for name, value in leaves.items():
        for axis, size in enumerate(value.shape):
            leaves[name] = stretched(leaves[name], axis, sizes.get(size, size))
    for name, parameter in spec.settings.items():
        if parameter in _SIZES and name in spec.leaves:
            leaves[name] = mapped(spec.leaves[name])
    calls = []
    for call in spec.calls:
        own = (*_SIZES, "kernel_shape") if call.op.startswith("Conv") else _SIZES
        changed = {n: mapped(value).tolist() for n, value in call.attributes.items() if n in own}
        calls.append(replace(call, attributes={**call.attributes, **changed}))
    return replace(spec.with_leaves(leaves), calls=tuple(calls))


def retyped(spec: GraphSpec, old: str, new: str) -> GraphSpec:
    """Change the element type. Indices and integer settings keep theirs."""
    indices = {
        name
        for call in spec.calls
        for _, formal, name in call.formals(spec.opset)
        if formal.name in ("indices", "condition")
    }
    kept = indices | {name for name in spec.settings if old == "int64"}
    leaves = spec.leaves.items()
    return spec.with_leaves(
        {n: value.astype(new) for n, value in leaves if value.dtype == old and n not in kept}
    )
