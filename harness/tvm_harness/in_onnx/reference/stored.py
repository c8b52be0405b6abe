"""Checks the outputs that came with a model against the reference."""

from pathlib import Path

import onnx

from tvm_harness.compare.outputs import judge_outputs
from tvm_harness.compare.rules import Criteria
from tvm_harness.compare.spread import Noise
from tvm_harness.core.errors import UsageError
from tvm_harness.in_onnx.allowance.measuring import measure_noise
from tvm_harness.in_onnx.inputs.user_inputs import Given, read_stored_outputs
from tvm_harness.in_onnx.models.graphs import fed_inputs
from tvm_harness.in_onnx.models.loading import load_model
from tvm_harness.in_onnx.second_opinion.opinions import second_opinion
from tvm_harness.store.files import shown
from tvm_harness.wire.tensors import Value

# For each output that is stored: its value, and its file.
Stored = dict[str, tuple[Value, Path]]


def stored_for(
    model: onnx.ModelProto, path: Path | None, given: Given, warnings: list[str]
) -> Stored:
    """The stored outputs of an input set, if its stored inputs are the ones that are used."""
    stored = read_stored_outputs(path, model) if path is not None and path.is_dir() else {}
    origins = {given.get(value.name, (None, ""))[1] for value in fed_inputs(model.graph)}
    if path is not None and stored and origins - {shown(path)}:
        warnings.append(f"the outputs in {path.name} are not checked: it ran on other inputs")
        return {}
    return stored


def check_stored(
    stored: Stored,
    criteria: Criteria,
    file: Path,
    inputs: list[Value],
    outputs: list[Value],
    reference: str,
    seconds: float,
) -> str:
    """The stored outputs must agree with the reference, or else with ONNX's evaluator.

    In the second case, they replace `outputs`, and this returns where the references disagree.
    """

    def measure(runs: int) -> Noise | str:
        return measure_noise(load_model(file), file.parent, inputs, criteria, runs, seconds)

    if not stored:
        return ""
    pairs = zip(criteria.names, outputs, strict=False)
    theirs = [stored[name][0] if name in stored else computed for name, computed in pairs]
    found = judge_outputs(
        criteria, outputs[: len(theirs)], [*theirs, *outputs[len(theirs) :]], measure
    )
    if found.aspect is not None and len(theirs) == len(outputs):
        opinion = second_opinion(load_model(file), file.parent, inputs, criteria, seconds)
        for where, corrected in opinion.corrections:
            if not judge_outputs(criteria, corrected, theirs, lambda _: "disputed").aspect:
                outputs[:] = theirs
                return where
    if found.aspect is not None:
        _, path = stored[next((name for name in found.wrong if name in stored), min(stored))]
        clash = f"{reference} does not give these outputs, so TVM's outputs cannot be checked"
        advice = "store them again, or give the output a tolerance in a manifest"
        raise UsageError(f"{shown(path)}: {clash}; {advice}\n{found.message}")
    return ""
