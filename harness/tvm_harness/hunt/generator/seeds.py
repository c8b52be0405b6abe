"""Graphs to start from: parts of the user's models, and ONNX's own operator tests."""

import contextlib
import random
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import onnx

from tvm_harness.hunt.generator.evaluating import evaluate
from tvm_harness.hunt.generator.graph_spec import (
    GraphSpec,
    InvalidGraph,
    graph_spec_of,
    read_graph_spec,
)
from tvm_harness.hunt.generator.resizing import data_of, resized, sizes_of
from tvm_harness.hunt.jobs import CutSeedGraphs
from tvm_harness.in_onnx.editing.cutting import WholeModel
from tvm_harness.in_onnx.models.graphs import feeds_of
from tvm_harness.in_onnx.reference.operator_tests import forms_of, tests_of

_MAX_NODES, _ATTEMPTS = 5, 12
# A size up to this is usually a kernel size or an axis, not one that can vary freely.
_SMALL = 3
NEWEST_OPSET = 23


def cut_seed_graphs(job: CutSeedGraphs) -> list[str]:
    whole, rng = WholeModel(job.model.file, job.model.shapes, job.inputs), random.Random(0)
    nodes, names, seen = whole.graph.nodes, list[str](), set[tuple[str, ...]]()
    live = [i for i, node in enumerate(nodes) if whole.sizes.isdisjoint(node.outputs)]
    starts = [i for i in live if nodes[i].op in job.operators] if job.operators else live
    for first in rng.sample(starts, min(len(starts), 4 * job.count)):
        keep, made = [first], set(nodes[first].outputs)
        for index in live:
            if index <= first:
                continue
            if len(keep) < _MAX_NODES and not made.isdisjoint(nodes[index].inputs):
                keep.append(index)
                made.update(nodes[index].outputs)
        keep = keep[: rng.randint(2, _MAX_NODES)]
        kind, path = tuple(nodes[i].op for i in keep), job.folder / f"piece{len(names)}.onnx"
        if kind not in seen and len(names) < job.count and whole.cut(keep, (), path):
            seen.add(kind)
            with contextlib.suppress(InvalidGraph):
                varied(rng, read_graph_spec(path))
                names.append(path.name)
    return names


def varied(rng: random.Random, seed_graph: GraphSpec) -> GraphSpec:
    """Give the graph other, small sizes. Sizes that were equal stay equal."""
    seed_graph = replace(seed_graph, symbols={})
    for attempt in range(_ATTEMPTS):
        free = [size for size in sizes_of(seed_graph) if size > _SMALL or rng.random() < 0.3]
        # Later attempts keep the ratios between sizes, which a Reshape or a Split depends on.
        by_ratio, most = attempt >= _ATTEMPTS // 2, max(free, default=1)
        factor = max(most // rng.choice((8, 16)), 1)
        sizes = {
            size: (size if size % factor else size // factor) if by_ratio else rng.randint(2, 8)
            for size in free
        }
        with contextlib.suppress(InvalidGraph):
            evaluate(spec := resized(seed_graph, sizes))
            return spec
    evaluate(seed_graph)
    return seed_graph


@cache
def operator_tests(op: str) -> list[GraphSpec]:
    """ONNX's tests of this operator that are valid by the same rules as a generated graph."""
    found = []
    for spec in _specs_of_tests(op):
        with contextlib.suppress(InvalidGraph):
            evaluate(spec)
            found.append(spec)
    return [spec for spec in found if data_of(spec)]


def _specs_of_tests(op: str) -> Iterator[GraphSpec]:
    for case in sorted(tests_of(op), key=lambda case: case.name):
        # The last form has its settings as constants.
        *_, (model, inputs) = forms_of(case.name, case).values()
        if [node.op_type for node in model.graph.node] == [op]:
            with contextlib.suppress(InvalidGraph):
                spec = graph_spec_of(model, feeds_of(model.graph, inputs))
                is_that_old = onnx.defs.has(op, NEWEST_OPSET)
                yield (replace(spec, opset=min(spec.opset, NEWEST_OPSET)) if is_that_old else spec)
