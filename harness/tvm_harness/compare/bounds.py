"""Converts allowances to plain error bounds, for an exported script."""

from collections.abc import Iterator, Sequence

import numpy as np

from tvm_harness.compare.outputs import allowances_for
from tvm_harness.compare.rules import Criteria, distances
from tvm_harness.compare.spread import Noise, tensors_in
from tvm_harness.wire.tensors import Tensor, Value


def bounds_of(
    criteria: Criteria, passed: Sequence[Value], expected: Sequence[Value], noise: Noise | str
) -> Iterator[tuple[Tensor, Tensor]]:
    """The expected values and the error bound of each tensor. `passed` has passed the comparison.

    Where another order or shape is allowed, the build's own output is stored as the expected one.
    """
    grouped = {name for group in criteria.groups for name in group.outputs}
    for index, name in enumerate(criteria.names):
        allowances = allowances_for(index, criteria.rules[name], expected, noise)
        sides = (tensors_in(passed[index]), tensors_in(expected[index]), allowances)
        for ours, theirs, allowance in zip(*sides, strict=True):
            if criteria.rules[name].is_random:
                yield theirs, np.array(np.inf)
            elif name in grouped or ours.shape != theirs.shape:
                yield ours, np.array(np.max(allowance.amounts, initial=0.0))
            else:
                yield theirs, np.asarray(np.maximum(allowance.amounts, distances(ours, theirs)))
