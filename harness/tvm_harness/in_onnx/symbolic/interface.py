"""Describes what a graph takes and gives, for the loaders of its export."""

from collections.abc import Collection

import numpy as np
import onnx
import sympy

from tvm_harness.core.description import InputDescription, Interface, OutputDescription
from tvm_harness.in_onnx.inputs.uses import SIZES_FROM
from tvm_harness.in_onnx.models.graphs import (
    all_nodes,
    declare,
    drop_unused,
    freeze_defaults,
    label_of,
    reads,
)
from tvm_harness.in_onnx.models.interface import describe
from tvm_harness.in_onnx.models.loading import load_model
from tvm_harness.in_onnx.symbolic.formulas import Formula
from tvm_harness.in_onnx.symbolic.limits import INDEXING, GraphLimits
from tvm_harness.in_onnx.symbolic.tracking import SizeTracker
from tvm_harness.wire import tensors
from tvm_harness.wire.tensors import Value
from tvm_harness.workers.reference import jobs

_READING_ONLY_SIZES = ("Shape", "Size")
_SIZED_BY_VALUES = ("NonZero", "NonMaxSuppression", "Unique", "Compress")
# What these give is a position in their input, and so is not taken for an unchecked index.
_FINDING_POSITIONS = (*_SIZED_BY_VALUES, "TopK", "ArgMax", "ArgMin")
_CHOOSING_A_TENSOR = ("If", "SequenceAt", "OptionalGetElement")


def describe_interface(job: jobs.DescribeInterface) -> Interface:
    model = load_model(job.model.file)
    freeze_defaults(model)
    declare(model, job.model.shapes)
    graph, inputs = model.graph, describe(model, ()).inputs
    names = [each.name for each in inputs]
    drop_unused(graph)
    tracker = SizeTracker(model)
    limits = GraphLimits(graph, tracker)
    varying = _reached(graph, names, _READING_ONLY_SIZES)
    may_choose = any(node.op_type in _CHOOSING_A_TENSOR for node in graph.node)
    outputs = [
        _output(tracker, value.name, example, may_choose or value.name not in varying)
        for value, example in zip(graph.output, tensors.read(job.expected), strict=False)
    ]
    indices = _reached(graph, names, (*_READING_ONLY_SIZES, *_FINDING_POSITIONS))
    lookups = [node for node in all_nodes(graph) if node.op_type in INDEXING]
    sizes = [size for value in graph.output for size in tracker.shapes.get(value.name, ())]
    return Interface(
        inputs=tuple(
            InputDescription(i.name, i.dtype, i.dims or (), tuple(limits.tables[i.name]))
            for i in inputs
        ),
        outputs=tuple(outputs),
        conditions=limits.conditions,
        sizes_depend_on_values=any(_is_sized_by(node, varying) for node in all_nodes(graph)),
        unchecked_indices=tuple(
            label_of(node)
            for node in lookups
            if node.input[1] in indices and node.output[0] not in limits.covered
        ),
        may_be_zero=tuple(
            symbol.name
            for symbol in tracker.input_symbols
            if any(size.is_Add and size.has(symbol) for size in sizes)
            and all(size.subs(symbol, 0) != 0 for size in sizes)
        ),
    )


def _reached(graph: onnx.GraphProto, names: list[str], stopping: Collection[str]) -> set[str]:
    """The tensors that depend on the values of the named ones."""
    reached = set(names)
    for node in all_nodes(graph):
        if node.op_type not in stopping and not reached.isdisjoint(reads(node)):
            reached.update(node.output)
    return reached


def _is_sized_by(node: onnx.NodeProto, varying: set[str]) -> bool:
    first = 0 if node.op_type in _SIZED_BY_VALUES else SIZES_FROM.get(node.op_type)
    return first is not None and not varying.isdisjoint(node.input[first:])


def _output(tracker: SizeTracker, name: str, example: Value, is_stored: bool) -> OutputDescription:
    if not isinstance(example, np.ndarray):
        return OutputDescription(name, None, None, is_stored)

    def stated(size: Formula) -> int | str | None:
        if size is None or size.atoms(sympy.Dummy):
            return None
        return int(size) if size.is_Integer else str(size)

    shape = tracker.shapes.get(name, [None] * example.ndim)
    return OutputDescription(name, example.dtype.name, tuple(map(stated, shape)), is_stored)
