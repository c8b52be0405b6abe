"""Measures how rounding can affect a model's outputs, by running it repeatedly with noise."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from tvm_harness.compare.rules import Criteria
from tvm_harness.compare.spread import Noise, SpreadMeter, tensors_in
from tvm_harness.compare.unordered import in_order_of
from tvm_harness.in_onnx.allowance.noise import add_noise, amplify_noise, seed_noise
from tvm_harness.in_onnx.allowance.roundings import NARROW
from tvm_harness.in_onnx.allowance.widening import widen_graph, widen_value
from tvm_harness.in_onnx.models.graphs import declare, expose_top_k, feeds_of, subgraphs
from tvm_harness.in_onnx.reference.references import EVALUATOR, Feeds, ReferenceRunner, Tracer
from tvm_harness.in_onnx.reference.runtime import ReferenceFailed
from tvm_harness.in_onnx.reference.upgrading import opset_of, with_opset, without_functions
from tvm_harness.wire.serving import announce
from tvm_harness.wire.tensors import Value
from tvm_harness.wire.worker_errors import Position

# The noise needs Where and Sign.
_MIN_OPSET = 9
# A margin on the output has no effect where it saturates, so later runs increase the noise instead.
_QUIET_RUNS, _LOUDNESS = 48, 2.0


def measure_noise(
    model: onnx.ModelProto,
    folder: Path,
    inputs: Sequence[Value],
    criteria: Criteria,
    runs: int,
    seconds: float,
) -> Noise | str:
    """This modifies the model. If no run could be made, it returns the reason as text."""
    deadline = time.monotonic() + seconds
    feeds = feeds_of(model.graph, inputs)
    declare(model, {})
    expose_top_k(model, criteria.groups)
    try:
        model = with_opset(without_functions(model), _MIN_OPSET)
        plain, steps = _make_noisy(model, folder, feeds, criteria)
    except ReferenceFailed as refused:
        return f"no reference can run the model with noise ({refused})"
    feeds = {name: widen_value(value) for name, value in feeds.items()}
    meters = [[SpreadMeter(tensor) for tensor in tensors_in(value)] for value in plain]
    runner, done, refusal = None, 0, f"it takes more than {seconds:g} s (allowance-timeout)"
    for run in range(runs):
        if time.monotonic() > deadline:
            break
        announce(Position("reference", steps=("run with noise", run, runs)))
        if run == _QUIET_RUNS:
            amplify_noise(model, _LOUDNESS)
            runner = None
        # onnxruntime's random generators continue from run to run, but the evaluator's restart.
        if runner is None or runner.stand_in == EVALUATOR:
            seed_noise(model, run)
            runner = ReferenceRunner(model, folder)
        try:
            outputs = _in_order(criteria, runner.run(feeds), plain)
        except ReferenceFailed as refused:
            refusal = f"the model does not run with noise ({refused})"
            continue
        done += 1
        for each, noisy in zip(meters, outputs, strict=True):
            for meter, tensor in zip(each, tensors_in(noisy), strict=False):
                meter.add(tensor, 1.0 if run < _QUIET_RUNS else _LOUDNESS)
    spreads = [[meter.spread for meter in each] for each in meters]
    return Noise(done, steps, spreads) if done else refusal


def _make_noisy(
    model: onnx.ModelProto, folder: Path, feeds: Feeds, criteria: Criteria
) -> tuple[list[Value], int]:
    """Add the noise. Return the noise-free outputs, and the longest chain of discontinuous
    operators.
    """
    values = Tracer(model, folder).run(feeds)
    plain = [values[output.name] for output in model.graph.output]
    tensors = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    if any(tensor.dtype.name in NARROW for tensor in tensors.values()):
        # onnxruntime rounds a float16 tensor if it is an output, and often does not otherwise.
        plain = ReferenceRunner(model, folder).run(feeds)
    if any(subgraphs(node) for node in model.graph.node):
        typed = onnx.ModelProto()
        typed.CopyFrom(model)
        declare(typed, {name: tensors[name].shape for name in feeds if name in tensors})
        for name, tensor in tensors.items():
            element = onnx.helper.np_dtype_to_tensor_dtype(tensor.dtype)
            if name not in feeds:
                typed.graph.value_info.append(
                    onnx.helper.make_tensor_value_info(name, element, tensor.shape)
                )
        del model.graph.node[:]
        model.graph.node.extend(onnx.shape_inference.infer_shapes(typed).graph.node)
    steps = add_noise(model, values, criteria)
    widen_graph(model.graph)
    model.ir_version = max(model.ir_version, 4)
    if not any(opset.domain in ("", "ai.onnx") for opset in model.opset_import):
        model.opset_import.append(onnx.helper.make_opsetid("", opset_of(model)))
    return plain, steps


def _in_order(criteria: Criteria, outputs: list[Value], plain: list[Value]) -> list[Value]:
    """Reorder unordered rows to match the reference, so that a new order does not count as a
    change.
    """
    for group in criteria.groups:
        if group.outputs[0] in criteria.top_k_axes:
            continue
        places = {name: criteria.names.index(name) for name in group.outputs}
        run, wanted = (
            {n: np.asarray(side[i]) for n, i in places.items()} for side in (outputs, plain)
        )
        if all(run[name].shape == wanted[name].shape for name in places):
            for name, tensor in in_order_of(group, run, wanted).items():
                outputs[places[name]] = tensor
    return outputs
