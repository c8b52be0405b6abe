"""Builds each model at levels 0 to 3, and saves TVM's and the reference's outputs for each seed."""

import contextlib
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from msgspec.structs import replace

from tvm_harness.compare.rules import Criteria
from tvm_harness.core.case import Case
from tvm_harness.devices.lease import Lease
from tvm_harness.matrix.config import configure
from tvm_harness.matrix.matrix import Matrix
from tvm_harness.matrix.options import Options
from tvm_harness.steps.execute import on_device
from tvm_harness.steps.failures import Stop
from tvm_harness.steps.observe import observe
from tvm_harness.steps.prepare import PreparedModel, prepare
from tvm_harness.steps.session import Session, open_session
from tvm_harness.store.project import load_project
from tvm_harness.suites.table import ACCURACY, SUITES
from tvm_harness.wire import tensors
from tvm_harness.wire.tensors import Value

ROOT = Path(__file__).parents[2]
HELD_OUT = "held out"
# The slowest come first. `NAME.float16` and `NAME.qdq` are converted from the zoo's `NAME`.
MODELS = {
    "resnet18": "float32",
    "mobilenetv3_saliency_small.float16": "float16",
    "minilm_int8": "quantised",
    "minilm": "float32",
    "vit16_legacy": "float16",
    "mobilenetv3_saliency_small.qdq": "quantised",
    "yolov5s_small": "float32",
    "yolov3_mobilenet_small": "float32",
    "mobilenetv3_saliency_small": "float32",
    "unet_qdq": "quantised",
    "fsrcnn_small.float16": "float16",
    "fsrcnn_small.qdq": "quantised",
    "fsrcnn_small": "float32",
    # The size of the noise was chosen without these. YOLO's output mixes boxes and scores.
    "yolov5s_small.float16": HELD_OUT,
    "bert_dynamo": HELD_OUT,
    "gpt2_legacy": HELD_OUT,
    "unet_dynamo": HELD_OUT,
}
_FOLDED = {"prepare": "fold"}
_EXPORTS = {
    "vit16_legacy": {},
    "unet_qdq": {"shape": ("image=1,3,32,32",), **_FOLDED},
    "bert_dynamo": {"dim": ("batch=2", "seq=16"), **_FOLDED},
    "gpt2_legacy": _FOLDED,
    "unet_dynamo": _FOLDED,
}


@dataclass(frozen=True)
class Look:
    """The outputs for one input set."""

    name: str
    inputs: list[Value]
    expected: list[Value]
    # For each level that builds.
    outputs: dict[str, list[Value]]


@dataclass(frozen=True)
class Collected:
    model: Path
    criteria: Criteria
    # For each seed.
    looks: list[list[Look]]


def collect(name: str, scratch: Path, seeds: int) -> Collected:
    base, _, form = name.partition(".")
    model = str(ROOT / f"tests/data/exports/{name}.onnx") if name in _EXPORTS else base
    with contextlib.ExitStack() as stack:

        def opened(model: str) -> tuple[Session, list[Case]]:
            options = Options(model=(model,), case_timeout=3600, **_EXPORTS.get(name, {}))
            config = configure(load_project(ROOT), options)
            session = stack.enter_context(open_session(config))
            return session, ACCURACY.cases(session, Matrix(config, SUITES))

        session, cases = opened(model)
        file = scratch / f"{name}.onnx"
        shutil.copy((first := _prepared(session, cases[0], 0)).original.path, file)
        if form:
            _convert(file, form, first)
            session, cases = opened(str(file))
        prepared = [_prepared(session, cases[0], seed) for seed in range(seeds)]
        looks = [
            [
                Look(s.name, tensors.read(s.inputs), tensors.read(s.expected), {})
                for s in m.input_sets
            ]
            for m in prepared
        ]
        for case in cases:
            _run(
                session, case, [look for each in looks for look in each], len(first.criteria.names)
            )
        return Collected(file, prepared[0].criteria, looks)


def _prepared(session: Session, case: Case, seed: int) -> PreparedModel:
    with session.log_for(case) as log:
        model = prepare(replace(session, config=replace(session.config, seed=seed)), case, log)
    assert not isinstance(model, Stop), model
    return model


def _run(session: Session, case: Case, looks: list[Look], output_count: int) -> None:
    def work(lease: Lease) -> None:
        lease.load("model", built.library)
        for look in looks:
            look.outputs[case.level.label] = lease.execute(
                "model", look.inputs, output_count
            ).outputs

    with session.log_for(case) as log:
        seen = observe(session, case, log, only_build=True)
        if (built := seen.build) is None:
            print(f"{case.id} is left out: {seen.outcome}", flush=True)
        else:
            on_device(session, case, log, work)


def _convert(file: Path, form: str, model: PreparedModel) -> None:
    from onnxruntime import quantization
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    if form == "float16":
        converted = OnnxModel(convert_float_to_float16(onnx.load(file)))
        converted.topological_sort()
        onnx.save(converted.model, file)
        return
    (name,), (first,) = model.criteria.inputs, tensors.read(model.input_sets[0].inputs)
    samples = iter(np.random.default_rng(0).standard_normal((8, *np.shape(first)), np.float32))

    class Samples(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(({name: sample} for sample in samples), None)

    quantization.quantize_static(file, file, Samples())
