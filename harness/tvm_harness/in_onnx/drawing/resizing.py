"""Gives a draft other sizes or another element type, in all of its tensors alike."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tvm_harness.in_onnx.drawing.draft import Draft
from tvm_harness.in_onnx.drawing.evaluating import stretched
from tvm_harness.wire.tensors import Tensor

# The settings and the attributes whose numbers are sizes.
_SIZES = ("shape", "sizes", "input", "size", "group", "num_groups")


def data_of(draft: Draft) -> dict[str, Tensor]:
    settings = draft.settings
    return {name: value for name, value in draft.leaves.items() if name not in settings}


def sizes_of(draft: Draft) -> list[int]:
    """The largest first."""
    return sorted({size for value in data_of(draft).values() for size in value.shape})[::-1]


def resized(draft: Draft, sizes: Mapping[int, int]) -> Draft:
    def mapped(value: Any) -> Any:
        return np.vectorize(lambda size: sizes.get(size, size), otypes=[np.int64])(value)

    leaves = data_of(draft)
    for name, value in leaves.items():
        for axis, size in enumerate(value.shape):
            leaves[name] = stretched(leaves[name], axis, sizes.get(size, size))
    for name, parameter in draft.settings.items():
        if parameter in _SIZES and name in draft.leaves:
            leaves[name] = mapped(draft.leaves[name])
    calls = []
    for call in draft.calls:
        own = (*_SIZES, "kernel_shape") if call.op.startswith("Conv") else _SIZES
        changed = {n: mapped(value).tolist() for n, value in call.attributes.items() if n in own}
        calls.append(replace(call, attributes={**call.attributes, **changed}))
    return replace(draft.with_leaves(leaves), calls=tuple(calls))


def retyped(draft: Draft, old: str, new: str) -> Draft:
    """Indices keep their type, and so do settings that are integers."""
    indices = {
        name
        for call in draft.calls
        for _, formal, name in call.formals(draft.opset)
        if formal.name in ("indices", "condition")
    }
    kept = indices | {name for name in draft.settings if old == "int64"}
    leaves = draft.leaves.items()
    return draft.with_leaves(
        {n: value.astype(new) for n, value in leaves if value.dtype == old and n not in kept}
    )
