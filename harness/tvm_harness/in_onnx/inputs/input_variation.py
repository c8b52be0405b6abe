"""Adds input sets that cover what the first set misses, and drops those that prove nothing."""

import contextlib
import resource
import time
from collections.abc import Iterator, Sequence

import numpy as np
import psutil

from tvm_harness.core.evidence import Part, Unchecked
from tvm_harness.core.reference import ExtraInputs, InputSet, extra_set_name
from tvm_harness.in_onnx.inputs.branches import branches_taken, watch_branches
from tvm_harness.in_onnx.inputs.domains import Domains
from tvm_harness.in_onnx.inputs.hazards import inner_sums, overflows
from tvm_harness.in_onnx.inputs.uses import Uses
from tvm_harness.in_onnx.models.graphs import declare, expose_top_k, feeds_of
from tvm_harness.in_onnx.models.loading import load_model
from tvm_harness.in_onnx.reference.randomness import random_outputs
from tvm_harness.in_onnx.reference.references import Feeds, ReferenceRunner, Tracer
from tvm_harness.in_onnx.reference.runtime import ReferenceFailed
from tvm_harness.in_onnx.reference.upgrading import without_functions
from tvm_harness.inputs.values import InputVariation, Use, vary
from tvm_harness.wire import tensors
from tvm_harness.wire.serving import announce
from tvm_harness.wire.tensors import Value
from tvm_harness.wire.worker_errors import Position
from tvm_harness.workers.reference import jobs

_ATTEMPTS = 3
_BRANCH_ATTEMPTS = 48
_MAX_NAMED = 3
# An extra set runs away if it needs this many times as long as the first, or this much more memory.
_RUNAWAY_FACTOR, _RUNAWAY_BYTES = 5, 2**30
# It also runs away if its tensors are that many times as large, and together exceed this size.
# Every later step would have to hold them.
_HARMLESS_BYTES = 2**28


def vary_inputs(job: jobs.VaryInputs) -> ExtraInputs:
    search = _InputSearch(job)
    for number in range(1, job.count):
        peaks = [search.peak / 10**step for step in range(_ATTEMPTS)]
        styles = (
            [InputVariation("large", peak=peak) for peak in peaks if peak > 1]
            if number == 1
            else [InputVariation(f"{number}.{n}", flips=number == 2) for n in range(_ATTEMPTS)]
        )
        name = extra_set_name(number)
        if job.generated and not any(search.add(name, style) for style in styles):
            search.skip(name, f"no input set of {name}: the reference overflows or rejects them")
    deadline, was_cut_short = time.monotonic() + job.seconds, bool(job.skipped)
    for style in _branch_styles(search.peak) if job.generated and job.count > 1 else ():
        was_cut_short = bool(search.unreached) and time.monotonic() > deadline
        if not search.unreached or was_cut_short:
            break
        search.add(f"branch values {len(search.sets)}", style, needs_branch=True)
    if unreached := search.unreached:
        named = ", ".join(unreached[:_MAX_NAMED]) + (
            " and others" if len(unreached) > _MAX_NAMED else ""
        )
        search.warnings.append(f"no input set reaches {named}, which is untested")
        search.unchecked.append(Unchecked(Part.INPUT_SET, "branches", search.warnings[-1]))
    return ExtraInputs(
        tuple(search.sets),
        tuple(search.unchecked),
        was_cut_short or bool(job.skipped),
        tuple(search.notes),
        tuple(search.warnings),
    )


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
        self.unchecked: list[Unchecked] = []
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
        free = (i for i in job.info.inputs if i.name in job.generated and i.name not in job.ranges)
        self._domains = Domains(model, folder, self._uses.unconstrained(free))
        self.unreached = self._branches = watch_branches(model.graph)
        self._tracer, self._plain = Tracer(model, folder), ReferenceRunner(model, folder)
        self._overflowing: set[str] = set()
        self._inner_sums: dict[str, float] = {}
        # The size of all tensors, for the largest of the model's own input sets.
        self._usual_bytes = 0
        started = time.monotonic()
        for each in job.input_sets:
            values = self._tracer.run(feeds_of(model.graph, tensors.read(each.inputs)))
            self._usual_bytes = max(self._usual_bytes, _bytes_of(values))
            found = overflows(model.graph, values)
            self._reach(values)
            self._overflowing.update(found)
            self._inner_sums = inner_sums(model.graph, values) | self._inner_sums
            for name in [name for name, dtype in found.items() if dtype == "float16"][:1]:
                about = f"tensor {name} leaves the range of float16"
                self.warnings.append(f"{about}, so a correct build may give infinity or NaN")
        # Load the other two sessions now, so that they do not count as an input set's memory.
        self._domains.fitted(self._first)
        if job.info.precision.endswith("float16"):
            self._plain.run(self._first)
        self._seconds = max(job.seconds, _RUNAWAY_FACTOR * (time.monotonic() - started))

    def skip(self, name: str, why: str) -> None:
        self.notes.append(why)
        self.unchecked.append(Unchecked(Part.INPUT_SET, name, why))

    def add(self, name: str, style: InputVariation, needs_branch: bool = False) -> bool:
        """Return whether the set is settled, so that no other style needs to be tried for it."""
        if name not in self._job.skipped:
            # The harness ends this worker if it stays silent for longer, and tries again.
            announce(Position("reference", node=name, within=self._seconds))
            try:
                with _bounded_memory(2 * self._usual_bytes), contextlib.suppress(MemoryError):
                    return self._add(name, style, needs_branch)
            finally:
                announce(Position("reference"))
        if not any(each.name == name for each in self.unchecked):
            advice = "give a `range` to any input that sets a size or a count"
            self.skip(name, f"no input set of {name}: the reference runs away on them; {advice}")
        return True

    def _add(self, name: str, style: InputVariation, needs_branch: bool) -> bool:
        feeds = self._domains.fitted(dict(self._feeds(style)))
        if all(map(_is_equal, feeds.values(), self._first.values())):
            return True
        try:
            values = self._tracer.run(feeds)
            if _bytes_of(values) > max(_HARMLESS_BYTES, _RUNAWAY_FACTOR * self._usual_bytes):
                raise MemoryError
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
        except ReferenceFailed as refused:
            if refused.lacks_memory:
                raise MemoryError from None
            return False
        files = InputSet.in_folder(self._job.folder, len(self.sets))
        tensors.write(files.inputs, list(feeds.values()))
        tensors.write(files.expected, outputs)
        self.sets.append((name, not is_new and name != extra_set_name(1)))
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


@contextlib.contextmanager
def _bounded_memory(needed: int) -> Iterator[None]:
    """An allocation fails if it would take the process far beyond its present size."""
    usual, memory = resource.getrlimit(resource.RLIMIT_AS), psutil.Process().memory_info()
    limit = memory.vms + max(_RUNAWAY_BYTES, memory.rss // 2, needed)
    if usual[0] == resource.RLIM_INFINITY or limit < usual[0]:
        resource.setrlimit(resource.RLIMIT_AS, (limit, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, usual)


def _bytes_of(values: dict[str, Value]) -> int:
    return sum(value.nbytes for value in values.values() if isinstance(value, np.ndarray))


def _is_equal(one: Value, other: Value) -> bool:
    return np.array_equal(np.asarray(one), np.asarray(other))
