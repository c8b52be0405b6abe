"""Learns how tensor sizes depend on the symbolic sizes, by running the model at other sizes."""

import contextlib
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

from tvm_harness.in_onnx.inputs.sizing import Sizer
from tvm_harness.in_onnx.models.interface import describe
from tvm_harness.in_onnx.reference.references import Feeds, Tracer
from tvm_harness.in_onnx.reference.runtime import ReferenceFailed
from tvm_harness.inputs.size_search import Dims
from tvm_harness.inputs.sizes import free_symbols, is_derived, plan_sizes, symbols
from tvm_harness.wire.build_spec import Shapes
from tvm_harness.wire.tensors import Tensor, Value

# The value of one size in each run. Sizes that are equal in every run are the same size.
_Course = tuple[int, ...]


class Relations:
    """`sizes` are the tensors that hold shapes, or are computed from shapes."""

    def __init__(
        self, model: onnx.ModelProto, folder: Path, values: Mapping[str, Value], sizes: set[str]
    ) -> None:
        self._model, self._folder, self._values, self._sizes = model, folder, values, sizes
        self._inputs = describe(model, ()).inputs
        self._axes = {
            dim: (each.name, axis)
            for each in self._inputs
            for axis, dim in enumerate(each.dims or ())
            if isinstance(dim, str) and isinstance(values[each.name], np.ndarray)
        }
        self._shapes = [{n: v.shape for n, v in values.items() if isinstance(v, np.ndarray)}]
        # For each of `sizes`, the runs in which it had other values.
        self._moved: dict[str, set[int]] = {name: set() for name in sizes}
        self._probe()

    def of_output(self, name: str) -> list[int | None]:
        return [None if _runs_of(course) else course[0] for course in self._courses(name)]

    def of_inputs(self, fed: Sequence[str], constants: Collection[str]) -> Shapes:
        """The input shapes of a subgraph that reads these tensors.

        A size keeps its symbol. But if the subgraph cannot express how it relates to another size,
        as `2 * n` relates to `n` or to a shape that became a constant, all the related sizes are
        fixed.
        """
        moved = [self._moved[name] for name in constants if self._moved.get(name)]
        own = {each.name: each.dims for each in self._inputs if each.dims is not None}
        bare = [
            dim for dim in free_symbols(self._inputs) if any(dim in own.get(n, ()) for n in fed)
        ]
        stated = symbols([each for each in self._inputs if each.name in fed])
        names = [*free_symbols(self._inputs), *(dim for dim in stated if is_derived(dim, bare))]
        if not moved and own.keys() >= set(fed) and set(stated) <= set(names):
            return {name: own[name] for name in fed}
        known = {self._course(*self._axes[n]): n for n in reversed(names) if n in self._axes}
        courses = dict.fromkeys(c for name in fed for c in self._courses(name) if _runs_of(c))
        bound = set[int]().union(*moved)
        for one, other in itertools.permutations(courses, 2):
            bound |= _runs_of(one) & _runs_of(other) if one not in known else set()
        while more := {run for c in courses if _runs_of(c) & bound for run in _runs_of(c)} - bound:
            bound |= more
        fresh = (f"n{number}" for number in itertools.count() if f"n{number}" not in self._axes)
        kept = {c: known.get(c) or next(fresh) for c in courses if not _runs_of(c) & bound}
        return {name: tuple(kept.get(c, c[0]) for c in self._courses(name)) for name in fed}

    def _courses(self, name: str) -> list[_Course]:
        return [self._course(name, axis) for axis in range(len(self._shapes[0][name]))]

    def _course(self, name: str, axis: int) -> _Course:
        rank = len(self._shapes[0][name])
        shapes = (run.get(name, ()) for run in self._shapes)
        return tuple(shape[axis] if len(shape) == rank else -1 for shape in shapes)

    def _probe(self) -> None:
        """Run once more for each symbol that no earlier run has changed."""
        free = [name for name in free_symbols(self._inputs) if name in self._axes]
        real = {name: self._course(*self._axes[name])[0] for name in free}
        for name in free:
            for dims in () if _runs_of(self._course(*self._axes[name])) else self._near(real, name):
                with contextlib.suppress(ReferenceFailed):
                    self._add(self._tracer.run(self._feeds_at(dims)))
                    break

    def _near(self, real: Dims, name: str) -> Iterator[Dims]:
        size = real[name]
        starts = [real | {name: n} for n in (2 * size, size + 1, size // 2) if 0 < n != size]
        yield from starts
        for start in starts if len(real) > 1 else ():
            others = [other for other in real if other != name]
            if self._sizer.has_time() and (found := self._sizer.near(start, others)):
                yield found

    def _add(self, values: Mapping[str, Value]) -> None:
        for name in self._sizes & values.keys():
            ours, theirs = self._values[name], values[name]
            if isinstance(ours, np.ndarray) and not np.array_equal(ours, np.asarray(theirs)):
                self._moved[name].add(len(self._shapes))
        self._shapes.append({n: v.shape for n, v in values.items() if isinstance(v, np.ndarray)})

    def _feeds_at(self, dims: Dims) -> Feeds:
        """The real values, repeated or truncated, so that indices stay valid."""
        sized = [each for each in self._inputs if each.dims is not None]
        shapes = plan_sizes(sized, {}, dims, {}, {}).shapes
        feeds = {each.name: self._values[each.name] for each in self._inputs}
        return feeds | {n: _resized(np.asarray(feeds[n]), shape) for n, shape in shapes.items()}

    @cached_property
    def _tracer(self) -> Tracer:
        return Tracer(self._model, self._folder)

    @cached_property
    def _sizer(self) -> Sizer:
        return Sizer(self._model, self._folder, self._inputs, self._feeds_at)


def _runs_of(course: _Course) -> set[int]:
    """The runs in which the size had another value."""
    return {run for run, size in enumerate(course) if size != course[0]}


def _resized(value: Tensor, shape: tuple[int, ...]) -> Tensor:
    return np.resize(value, shape) if value.size else np.zeros(shape, value.dtype)
