"""Writes the operator tests that onnx generates, and runs them in onnxruntime."""

import importlib
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from tvm_harness.compare.outputs import judge_outputs
from tvm_harness.compare.rules import Criteria
from tvm_harness.core.conformance import PREFIX, OperatorTest
from tvm_harness.core.model import ModelInfo
from tvm_harness.core.reference import InputSet
from tvm_harness.in_onnx.models.graphs import all_nodes, feeds_of
from tvm_harness.in_onnx.models.interface import describe
from tvm_harness.in_onnx.models.loading import load_model
from tvm_harness.in_onnx.reference.randomness import RANDOM_OPERATORS
from tvm_harness.in_onnx.reference.runtime import ReferenceFailed, open_session, run_session
from tvm_harness.wire import tensors
from tvm_harness.wire.tensors import Value
from tvm_harness.workers.reference import jobs

# The names of the inputs that are constants in real models.
_SETTINGS = {
    *("axes", "axis", "shape", "size", "sizes", "scales", "roi", "split", "repeats", "pads"),
    *("starts", "ends", "steps", "K", "k", "depth", "start", "limit", "delta", "constant_value"),
    *("output_shape", "image_shape", "block_shape", "dft_length", "frame_step", "frame_length"),
    *("max_output_boxes_per_class", "iou_threshold", "score_threshold", "position"),
    *("ratio", "training_mode", "num_mel_bins", "sample_rate", "count"),
}


def write_operator_tests(job: jobs.WriteOperatorTests) -> list[OperatorTest]:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases: list[Any] = sorted(collect_testcases(), key=lambda case: case.name)
    operators, tests = dict[str, str](), []
    for case in cases:
        name = PREFIX + case.name.removeprefix("test_")
        operators[name] = _operator(name, case.model, operators)
        outputs = [_value(item) for item in case.data_sets[0][1]]
        is_random = any(
            RANDOM_OPERATORS.fullmatch(node.op_type) for node in all_nodes(case.model.graph)
        )
        is_random |= "training_dropout" in name and "zero_ratio" not in name
        for each, (model, inputs) in forms_of(name, case).items():
            (folder := job.folder / each).mkdir()
            (folder / "model.onnx").write_bytes(model.SerializeToString())
            tensors.write(InputSet.in_folder(folder, 0).inputs, inputs)
            tensors.write(InputSet.in_folder(folder, 0).expected, outputs)
            tests.append(OperatorTest(each, operators[name], case.rtol, case.atol, is_random))
    return tests


def tests_of(op: str) -> list[Any]:
    """This operator's tests, and possibly others. onnx generates them, slowly, when a module is
    imported.
    """
    from onnx.backend.test.case import node as package

    with warnings.catch_warnings(action="ignore"):
        for path in sorted(Path(package.__file__).parent.glob("[a-z]*.py")):
            if f'"{op}"' in path.read_text(encoding="utf-8"):
                importlib.import_module(f"{package.__name__}.{path.stem}")
    return [case for case in package._NodeTestCases if "_expanded" not in case.name]


def forms_of(name: str, case: Any) -> dict[str, tuple[onnx.ModelProto, list[Value]]]:
    inputs = [_value(item) for item in case.data_sets[0][0]]
    bound = _with_constants(case.model, inputs)
    return {name: (case.model, inputs)} | ({f"{name}.const": bound} if bound else {})


def setting_names(node: onnx.NodeProto) -> set[str]:
    formal = onnx.defs.get_schema(node.op_type).inputs if onnx.defs.has(node.op_type) else []
    given = zip(formal, node.input, strict=False)
    return {name for parameter, name in given if is_setting(node.op_type, parameter.name)}


def is_setting(op: str, parameter: str) -> bool:
    return op == "ConstantOfShape" or (
        parameter in _SETTINGS and (parameter != "K" or op == "TopK")
    )


def examine_operator_test(job: jobs.ExamineOperatorTest) -> tuple[ModelInfo, str | None]:
    folder, given = job.folder, InputSet.in_folder(job.folder, 0)
    model = load_model(folder / "model.onnx")
    info = describe(model, ())
    feeds = feeds_of(model.graph, tensors.read(given.inputs))
    try:
        actual = run_session(open_session(model, folder), feeds)
    except ReferenceFailed:
        return info, None
    wanted = tensors.read(given.expected)
    # onnxruntime returns sub-byte types packed, or not at all.
    if any(tensors.is_packed(value) for value in (*feeds.values(), *wanted)):
        return info, None
    criteria = Criteria(info.outputs, dict.fromkeys(info.outputs, job.rule))
    found = judge_outputs(
        criteria, actual, wanted, lambda _: "only a large disagreement with onnxruntime is reported"
    )
    return info, found.message.partition("\n")[0] or None


def _operator(name: str, model: onnx.ModelProto, earlier: dict[str, str]) -> str:
    base, is_expanded, _ = name.partition("_expanded")
    if is_expanded and base in earlier:
        return f"{earlier[base]} (expanded)"
    ops = dict.fromkeys(node.op_type for node in model.graph.node if node.op_type != "Constant")
    return "+".join(list(ops)[:3]) or "Constant"


def _value(item: Any) -> Value:
    if isinstance(item, onnx.TensorProto):
        return numpy_helper.to_array(item)
    if isinstance(item, list):
        return [_value(inner) for inner in item]
    return None if item is None else np.asarray(item)


def _with_constants(
    model: onnx.ModelProto, inputs: list[Value]
) -> tuple[onnx.ModelProto, list[Value]] | None:
    values = feeds_of(model.graph, inputs)
    settings = {name for node in model.graph.node for name in setting_names(node)}
    constants = {n: v for n, v in values.items() if n in settings and isinstance(v, np.ndarray)}
    if not constants:
        return None
    bound = onnx.ModelProto()
    bound.CopyFrom(model)
    bound.ir_version = max(bound.ir_version, 4)
    bound.graph.initializer.extend(numpy_helper.from_array(v, n) for n, v in constants.items())
    for value in [value for value in bound.graph.input if value.name in constants]:
        bound.graph.input.remove(value)
    return bound, [value for name, value in values.items() if name not in constants]
