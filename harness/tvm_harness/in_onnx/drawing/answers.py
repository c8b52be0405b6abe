"""Answers the jobs of a hunt, each by writing a graph's files."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from msgspec.structs import replace

from tvm_harness.core.errors import UsageError
from tvm_harness.in_onnx.drawing.draft import Draft, Unfit, read_draft
from tvm_harness.in_onnx.drawing.evaluating import evaluate, outputs_of
from tvm_harness.in_onnx.drawing.features import features_of
from tvm_harness.in_onnx.drawing.generating import drawable, generate
from tvm_harness.in_onnx.drawing.pieces import cut_pieces
from tvm_harness.in_onnx.drawing.simplifying import changes_of
from tvm_harness.in_onnx.exposing import graph_of
from tvm_harness.in_onnx.interface import describe
from tvm_harness.in_onnx.loading import load_model
from tvm_harness.in_onnx.references import by_evaluator
from tvm_harness.in_onnx.runtime import Refused
from tvm_harness.reference import graph_jobs as jobs
from tvm_harness.store.files import shown
from tvm_harness.wire import tensors
from tvm_harness.wire.archives import write_archive
from tvm_harness.wire.tensors import Value


def draw(job: jobs.Draw) -> jobs.Drawn:
    draft, plan, is_from_the_piece = generate(job)
    drawn = _written(draft, evaluate(draft), job.output)
    return replace(drawn, plan=plan, is_from_the_piece=is_from_the_piece)


def adopt(job: jobs.Adopt) -> jobs.Drawn:
    load_model(job.model)
    try:
        draft = read_draft(job.model)
        return _written(draft, evaluate(draft), job.output)
    except (Unfit, OSError, ValueError) as error:
        raise UsageError(f"{shown(job.model)}: cannot be used with its inputs: {error}") from None


def simplify(job: jobs.Simplify) -> jobs.Simpler:
    whole, names = read_draft(job.model), list[str]()
    for change in changes_of(whole, evaluate(whole)):
        if change.name not in job.tried:
            names.append(change.name)
            with contextlib.suppress(Unfit):
                values = evaluate(draft := change.draft.pruned())
                if all(_is_result(draft, name, values) for name in draft.outputs):
                    drawn = _written(draft, values, job.output)
                    return jobs.Simpler(tuple(names), drawn, change.is_swap)
    return jobs.Simpler(tuple(names))


def ask_evaluator(job: jobs.AskEvaluator) -> bool:
    draft = read_draft(job.model)
    try:
        tensors.write(job.output, by_evaluator(onnx.load(job.model), job.model.parent, draft.feeds))
    except Refused:
        return False
    return True


def _is_result(draft: Draft, name: str, values: Mapping[str, Value]) -> bool:
    makers = [call.op for call in draft.calls if name in call.outputs]
    return makers != ["Optional"] and isinstance(values[name], np.ndarray)


def _written(draft: Draft, values: dict[str, Value], path: Path) -> jobs.Drawn:
    model, feeds = draft.model(values), draft.feeds
    path.write_bytes(model.SerializeToString())
    with path.with_suffix(".inputs.npz").open("wb") as file:
        write_archive(file, feeds)
    tensors.write(path.with_suffix(".fed.tensors"), list(feeds.values()))
    # Not from `values`: onnxruntime rounds a float16 only where it is looked at.
    tensors.write(path.with_suffix(".expected.tensors"), outputs_of(draft))
    dims = {
        symbol: feeds[name].shape[axis]
        for name, axes in draft.symbols.items()
        for axis, symbol in axes.items()
    }
    graph, features = graph_of(model, values), features_of(draft, values)
    return jobs.Drawn(str(path), describe(model, ()), graph, dims, features)


HANDLERS = (
    jobs.Draw.answered_by(draw),
    jobs.ListDrawable.answered_by(lambda job: drawable(job.operators)),
    jobs.Adopt.answered_by(adopt),
    jobs.Simplify.answered_by(simplify),
    jobs.AskEvaluator.answered_by(ask_evaluator),
    jobs.CutPieces.answered_by(cut_pieces),
)
