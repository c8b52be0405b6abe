"""Gives a second opinion on the outputs that onnxruntime computed."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import onnx

from tvm_harness.compare.rules import Criteria
from tvm_harness.compare.second_opinion import Opinion
from tvm_harness.in_onnx.models.graphs import declare, expose_top_k, feeds_of
from tvm_harness.in_onnx.reference.runtime import ReferenceFailed
from tvm_harness.in_onnx.reference.upgrading import SOUND_OPSET, with_opset, without_functions
from tvm_harness.in_onnx.second_opinion.disputes import Disputes
from tvm_harness.in_onnx.second_opinion.node_runs import NamedValues, NodeRunner
from tvm_harness.in_onnx.second_opinion.undefined import undefined_outputs
from tvm_harness.wire.tensors import Value


def second_opinion(
    model: onnx.ModelProto,
    folder: Path,
    inputs: Sequence[Value],
    criteria: Criteria,
    seconds: float,
) -> Opinion:
    """This modifies the model."""
    expose_top_k(model, criteria.groups)
    if (runner := _node_runner(model, folder, inputs)) is None:
        return Opinion()
    disputes = Disputes(runner, seconds)
    corrections = tuple((where, runner.outputs_in(each)) for where, each in disputes.corrections())
    return Opinion(corrections, *undefined_outputs(runner), disputes.unasked)


def corrected_values(
    model: onnx.ModelProto, folder: Path, inputs: Sequence[Value], seconds: float
) -> tuple[str, NamedValues] | None:
    """Where the references disagree, and every tensor if the evaluator is believed."""
    runner = _node_runner(model, folder, inputs)
    return next(iter(Disputes(runner, seconds).corrections()), None) if runner else None


def _node_runner(
    model: onnx.ModelProto, folder: Path, inputs: Sequence[Value]
) -> NodeRunner | None:
    feeds = feeds_of(model.graph, inputs)
    declare(model, {})
    with contextlib.suppress(ReferenceFailed):
        # The evaluator reads some operators of old opsets as if they were new, as TVM does.
        return NodeRunner(with_opset(without_functions(model), SOUND_OPSET), folder, feeds)
    return None
