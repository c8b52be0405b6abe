"""Writes the networks of the GPU benchmarks as ONNX files, with every size fixed."""

from dataclasses import dataclass
from pathlib import Path

import onnx
from command_line import ROOT
from onnxruntime.transformers.float16 import convert_float_to_float16

from tvm_harness.core.units import slug
from tvm_harness.in_onnx.models.graphs import declare
from tvm_harness.matrix.config import configure
from tvm_harness.matrix.options import Options
from tvm_harness.steps.model_files import open_model
from tvm_harness.steps.session import open_session
from tvm_harness.store.project import load_project
from tvm_harness.workers.log import Log
from tvm_harness.zoo.catalogue import list_models

TOKENS = 128


@dataclass(frozen=True)
class Network:
    zoo_name: str
    batch: int = 1
    is_half: bool = False


FIVE = {
    "ResNet-18": Network("resnet18"),
    "MiniLM": Network("minilm"),
    "YOLOv5s": Network("yolov5s"),
    "Saliency": Network("mobilenetv3_saliency"),
    "FSRCNN": Network("fsrcnn"),
}
GPU_NETWORKS = FIVE | {
    "ResNet-18, batch 32": Network("resnet18", 32),
    "MiniLM, batch 16": Network("minilm", 16),
    "ResNet-18, float16": Network("resnet18", is_half=True),
    "MiniLM, float16": Network("minilm", is_half=True),
    "YOLOv5s, float16": Network("yolov5s", is_half=True),
    "ResNet-18, float16, batch 32": Network("resnet18", 32, is_half=True),
    "MiniLM, float16, batch 16": Network("minilm", 16, is_half=True),
}


def write_network(name: str, folder: Path) -> Path:
    network = GPU_NETWORKS[name]
    model = onnx.load(_file_in_the_zoo(network.zoo_name))
    shapes = {}
    for value in model.graph.input:
        _, *rest = value.type.tensor_type.shape.dim
        shapes[value.name] = [network.batch, *(size.dim_value or TOKENS for size in rest)]
    declare(model, shapes)
    model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    if network.is_half:
        model = convert_float_to_float16(model, keep_io_types=True)
        model.graph.node.sort(key=lambda node: not node.name.startswith("graph_input_cast"))
    file = folder / f"{slug(name).lower()}.onnx"
    onnx.save(model, file)
    return file


def _file_in_the_zoo(name: str) -> Path:
    spec = next(each for each in list_models([ROOT / "models"]) if each.name == name)
    with (
        open_session(configure(load_project(ROOT), Options())) as session,
        Log(name, None) as log,
        session.reference_worker(log) as worker,
    ):
        return open_model(session, spec, worker, log).path
