"""Adds input sets that cover what the first set misses, and drops those that prove nothing."""

import time
from collections.abc import Iterator, Sequence

import numpy as np

from tvm_harness.core.reference import ExtraInputs, InputSet
from tvm_harness.in_onnx.branches import branches_taken, watch_branches
from tvm_harness.in_onnx.graphs import declare, expose_top_k, feeds_of
from tvm_harness.in_onnx.hazards import inner_sums, overflows
from tvm_harness.in_onnx.loading import load_model
from tvm_harness.in_onnx.randomness import random_outputs
from tvm_harness.in_onnx.references import Feeds, ReferenceRunner, Tracer
from tvm_harness.in_onnx.runtime import ReferenceFailed
from tvm_harness.in_onnx.upgrading import without_functions
from tvm_harness.in_onnx.uses import Uses
from tvm_harness.inputs.values import InputVariation, Use, vary
from tvm_harness.wire import tensors
from tvm_harness.wire.tensors import Value
from tvm_harness.workers.reference import jobs

_ATTEMPTS = 3
_BRANCH_ATTEMPTS = 48
_MAX_NAMED = 3


def vary_inputs(job: jobs.VaryInputs) -> ExtraInputs:
    search = _InputSearch(job)
    for number in range(1, job.count):
        peaks = [search.peak / 10**step for step in range(_ATTEMPTS)]
        styles = (
            [InputVariation("large", peak=peak) for peak in peaks if peak > 1]
            if number == 1
            else [InputVariation(f"{number}.{n}", flips=number == 2) for n in range(_ATTEMPTS)]
        )
        name = {1: "large values", 2: "other values"}.get(number, f"other values {number - 1}")
        if job.generated and not any(search.add(name, style) for style in styles):
            search.notes.append(f"no input set of {name}: the reference overflows or rejects them")
    deadline = time.monotonic() + job.seconds
    for style in _branch_styles(search.peak) if job.generated and job.count > 1 else ():
        if not search.unreached or time.monotonic() > deadline:
            break
        search.add(f"branch values {len(search.sets)}", style, needs_branch=True)
    if unreached := search.unreached:
        named = ", ".join(unreached[:_MAX_NAMED]) + (
            " and others" if len(unreached) > _MAX_NAMED else ""
        )
        search.warnings.append(f"no input set reaches {named}, which is untested")
    return ExtraInputs(tuple(search.sets), tuple(search.notes), tuple(search.warnings))


def _branch_styles(peak: float) -> Iterator[InputVariation]:
    """A condition on values usually tests their sign or their magnitude."""
    for number in range(_BRANCH_ATTEMPTS):
        size, sign = (None, peak, 1 / peak)[number // 3 % 3], (1, -1, 0)[number % 3]
        yield InputVariation(f"branch {number}", peak=size, sign=sign, tosses=True)


class _InputSearch:
    def __init__(self, job: jobs.VaryInputs) -> None:
        self._job, folder = job, job.model.file.parent
        # The name of each set that was written, and whether it may be skipped.
        self.sets: list[tuple[str, bool]] = []
        self.notes: list[str] = []
        self.warnings: list[str] = []
        model = self._model = without_functions(load_model(job.model.file))
        declare(model, job.model.shapes)
        expose_top_k(model, job.groups)
        self._outputs = [value.name for value in model.graph.output]
        self._first = feeds_of(model.graph, tensors.read(job.input_sets[0].inputs))
        self._uses = Uses(model, job.input_sets[0].shapes)
        self._random = random_outputs(model, self._first)
        self.peak = self._uses.peak()
        self.unreached = self._branches = watch_branches(model.graph)
        self._tracer, self._plain = Tracer(model, folder), ReferenceRunner(model, folder)
        self._overflowing: set[str] = set()
        self._inner_sums: dict[str, float] = {}
        for each in job.input_sets:
            values = self._tracer.run(feeds_of(model.graph, tensors.read(each.inputs)))
            found = overflows(model.graph, values)
            self._reach(values)
            self._overflowing.update(found)
            self._inner_sums = inner_sums(model.graph, values) | self._inner_sums
            for name in [name for name, dtype in found.items() if dtype == "float16"][:1]:
                about = f"tensor {name} leaves the range of float16"
                self.warnings.append(f"{about}, so a correct build may give infinity or NaN")

    def add(self, name: str, style: InputVariation, needs_branch: bool = False) -> bool:
        feeds = self._feeds(style)
        if all(map(_is_equal, feeds.values(), self._first.values())):
            return True
        try:
            values = self._tracer.run(feeds)
            is_sound = self._is_in_range(values)
            if not is_sound or not self._random.issuperset(random_outputs(self._model, feeds)):
                return False
            is_new = self._reach(values)
            if needs_branch and not is_new:
                return False
            outputs = [values[output] for output in self._outputs]
            if self._job.info.precision.endswith("float16"):
                # onnxruntime rounds a float16 tensor if it is an output, and often does not
                # otherwise.
                outputs = self._plain.run(feeds)[: len(outputs)]
        except ReferenceFailed:
            return False
        files = InputSet.in_folder(self._job.folder, len(self.sets))
        tensors.write(files.inputs, list(feeds.values()))
        tensors.write(files.expected, outputs)
        self.sets.append((name, not is_new))
        return True

    def _is_in_range(self, values: dict[str, Value]) -> bool:
        """Whether the values stay in range wherever the model's own input sets do."""
        graph = self._model.graph
        return self._overflowing.issuperset(overflows(graph, values)) and all(
            share <= max(1, 2 * self._inner_sums.get(name, 0))
            for name, share in inner_sums(graph, values).items()
        )

    def _reach(self, values: dict[str, Value]) -> bool:
        before, taken = self.unreached, branches_taken(self._branches, values)
        self.unreached = [branch for branch in before if branch not in taken]
        return self.unreached != before

    def _feeds(self, style: InputVariation) -> Feeds:
        job, feeds = self._job, dict(self._first)
        for info in job.info.inputs:
            if info.name not in job.generated:
                continue
            stated, first = job.ranges.get(info.name), feeds[info.name]
            use = Use(*stated) if stated else self._uses.of(info)
            own = style if use or self._uses.is_only_a_number(info) else style.of_usual_size()
            items: Sequence[Value] = first if isinstance(first, list) else [first]
            varied: list[Value] = [
                vary(info, np.asarray(item), use, own, f"{job.name}/{place}", job.seed)
                for place, item in enumerate(items)
            ]
            feeds[info.name] = varied if isinstance(first, list) else varied[0]
        return feeds


def _is_equal(one: Value, other: Value) -> bool:
    return np.array_equal(np.asarray(one), np.asarray(other))
