"""Graphs to start from: parts of the user's models, and ONNX's own operator tests."""

import contextlib
import random
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import onnx

from tvm_harness.in_onnx.cutting import Whole
from tvm_harness.in_onnx.drawing.draft import Draft, Unfit, draft_of, read_draft
from tvm_harness.in_onnx.drawing.evaluating import evaluate
from tvm_harness.in_onnx.drawing.resizing import data_of, resized, sizes_of
from tvm_harness.in_onnx.graphs import feeds_of
from tvm_harness.in_onnx.operator_tests import forms_of, tests_of
from tvm_harness.reference.graph_jobs import CutPieces

_MOST_NODES, _ATTEMPTS = 5, 12
# Up to this, a size is more often a kernel's or an axis's than one that is free to vary.
_SMALL = 3
_NEWEST_OPSET = 23


def cut_pieces(job: CutPieces) -> list[str]:
    whole, dice = Whole(job.model.file, job.model.shapes, job.inputs), random.Random(0)
    nodes, names, seen = whole.graph.nodes, list[str](), set[tuple[str, ...]]()
    live = [i for i, node in enumerate(nodes) if whole.sizes.isdisjoint(node.outputs)]
    for first in dice.sample(live, min(len(live), 4 * job.count)):
        keep, made = [first], set(nodes[first].outputs)
        for index in (index for index in live if index > first):
            if len(keep) < _MOST_NODES and not made.isdisjoint(nodes[index].inputs):
                keep.append(index)
                made.update(nodes[index].outputs)
        keep = keep[: dice.randint(2, _MOST_NODES)]
        kind, path = tuple(nodes[i].op for i in keep), job.folder / f"piece{len(names)}.onnx"
        if kind not in seen and len(names) < job.count and whole.cut(keep, (), path):
            seen.add(kind)
            with contextlib.suppress(Unfit):
                varied(dice, read_draft(path))
                names.append(path.name)
    return names


def varied(dice: random.Random, piece: Draft) -> Draft:
    """With other sizes, which are small ones. Sizes that were equal stay so."""
    piece = replace(piece, symbols={})
    for attempt in range(_ATTEMPTS):
        free = [size for size in sizes_of(piece) if size > _SMALL or dice.random() < 0.3]
        # Late attempts keep the ratios, on which a reshape or a split depends.
        by_ratio, most = attempt >= _ATTEMPTS // 2, max(free, default=1)
        factor = max(most // dice.choice((8, 16)), 1)
        sizes = {
            size: (size if size % factor else size // factor) if by_ratio else dice.randint(2, 8)
            for size in free
        }
        with contextlib.suppress(Unfit):
            evaluate(draft := resized(piece, sizes))
            return draft
    evaluate(piece)
    return piece


@cache
def operator_tests(op: str) -> list[Draft]:
    """Those that are valid by the same rules as any drawn graph."""
    found = []
    for draft in _drafts_of_tests(op):
        with contextlib.suppress(Unfit):
            evaluate(draft)
            found.append(draft)
    return [draft for draft in found if data_of(draft)]


def _drafts_of_tests(op: str) -> Iterator[Draft]:
    for case in sorted(tests_of(op), key=lambda case: case.name):
        # The last form has its settings as constants.
        *_, (model, inputs) = forms_of(case.name, case).values()
        if [node.op_type for node in model.graph.node] == [op]:
            with contextlib.suppress(Unfit):
                draft = draft_of(model, feeds_of(model.graph, inputs))
                is_that_old = onnx.defs.has(op, _NEWEST_OPSET)
                yield (
                    replace(draft, opset=min(draft.opset, _NEWEST_OPSET)) if is_that_old else draft
                )
