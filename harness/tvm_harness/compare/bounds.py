"""Turns the judge's allowance into plain bounds, for a script that has no judge."""

from collections.abc import Iterator, Sequence

import numpy as np

from tvm_harness.compare.outputs import allowances_for
from tvm_harness.compare.rules import Criteria, distances
from tvm_harness.compare.spread import Noise, tensors_in
from tvm_harness.wire.tensors import Tensor, Value


def bounds_of(
    criteria: Criteria, passed: Sequence[Value], expected: Sequence[Value], noise: Noise | str
) -> Iterator[tuple[Tensor, Tensor]]:
    """Each tensor's right values, and how far each may be off. `passed` was judged to be right.

    Where the judge allows another order or shape, the build's own is the one that is stored.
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
