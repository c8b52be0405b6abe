"""Searches for sizes that a model accepts, near sizes that it rejects."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from tvm_harness.core.model import InputInfo
from tvm_harness.inputs.sizes import GUESS

Dims = dict[str, int]
# Returns None if the model accepts the sizes, or else the index of the node that rejects them.
Attempt = Callable[[Dims], int | None]
_Group = tuple[str, ...]

# Typical strides of pooling, image patches and audio frames.
_STRIDES = (2, 4, 8, 16, 32, 64, 5, 7, 10, 14, 128, 160)
_USUAL = (1, 2, 4, 8, 16, 28, 32, 64, 80, 112, 128, 224, 256, 299, 384, 416, 512, 640, 3000, 16000)


class SizeSearch:
    """Changes one size or group of sizes at a time, and keeps a change if the run gets further.

    `numbers` are the sizes that appear in the model, for example in the shapes of its weights.
    """

    def __init__(
        self,
        inputs: Sequence[InputInfo],
        free: Sequence[str],
        numbers: Sequence[int],
        attempt: Attempt,
        may_go_on: Callable[[], bool],
    ) -> None:
        self._groups = _groups(inputs, free)
        self._numbers = sorted({*_USUAL, *numbers})
        self._attempt, self._may_go_on = attempt, may_go_on
        self._tried: dict[tuple[int, ...], int | None] = {}

    def run(self, start: Dims) -> Dims | None:
        found = self._explore(start, start)
        if found is None:
            return None
        # Undo the intermediate changes that turn out to be unnecessary.
        for name in start:
            back = found | {name: start[name]}
            found = back if self._reach(back) is None else found
        return found

    def _explore(self, start: Dims, sizes: Dims) -> Dims | None:
        if (reached := self._reach(sizes)) is None:
            return sizes
        for change in self._changes(start, sizes):
            if not self._may_go_on():
                break
            other = sizes | change
            if tuple(other.values()) in self._tried:
                continue
            further = self._reach(other)
            if (further is None or further > reached) and (found := self._explore(start, other)):
                return found
        return None

    def _reach(self, sizes: Dims) -> int | None:
        if (key := tuple(sizes.values())) not in self._tried:
            self._tried[key] = self._attempt(sizes)
        return self._tried[key]

    def _changes(self, start: Dims, sizes: Dims) -> Iterator[Dims]:
        """The candidate changes: the most likely first, and the most expensive last."""

        def related(relation: Callable[[Sequence[int]], list[int]]) -> Iterator[Dims]:
            for group in self._groups:
                others = [size for name, size in sizes.items() if name not in group]
                yield from (dict.fromkeys(group, size) for size in relation(others) if size > 0)

        yield from related(_sums)
        for stride, group in itertools.product(_STRIDES, self._groups):
            yield {name: _multiple(start[name], stride) for name in group}
        yield from related(_likes)
        for number, group in itertools.product(self._numbers, self._groups):
            yield dict.fromkeys(group, number)


def _groups(inputs: Sequence[InputInfo], free: Sequence[str]) -> list[_Group]:
    """Each size alone; then those that tend to move together, such as a height and a width."""
    together = defaultdict[object, list[str]](list)
    for info in inputs:
        dims = info.dims or ()
        for axis, dim in enumerate(dims):
            kinds = [axis == 0, (len(dims), axis), *([info.name] if axis > 0 else [])]
            if axis >= max(len(dims) - 2, 1):
                kinds.append("last two")
            for kind in kinds if dim in free else ():
                together[kind].append(str(dim))
    groups = [[name] for name in free] + sorted(together.values(), key=len) + [list(free)]
    return list(dict.fromkeys(tuple(sorted(set(group))) for group in groups if group))


def _sums(others: Sequence[int]) -> list[int]:
    return list(dict.fromkeys(map(sum, itertools.combinations(others, 2))))


def _likes(others: Sequence[int]) -> list[int]:
    near = [each for size in others for each in (size, size + 1, size - 1)]
    pairs = itertools.combinations(others, 2)
    return list(dict.fromkeys([*near, *(each for a, b in pairs for each in (a * b, abs(a - b)))]))


def _multiple(size: int, stride: int) -> int:
    """A guessed size becomes one that is odd after all the strides.

    A larger size is only rounded up.
    """
    return stride * (max(size, 1) if size <= GUESS else math.ceil(size / stride))
