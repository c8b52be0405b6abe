"""The shipped models match their manifests, and their outputs depend on their inputs."""

import subprocess
import sys
import zipfile

import numpy as np
import pytest

from tests.helpers.models import ROOT
from tvm_harness.wire import tensors
from tvm_harness.zoo.catalogue import list_models

ZOO = ROOT / "models"


def test_every_manifest_reads():
    assert [spec.problem for spec in list_models([ZOO]) if spec.problem] == []


@pytest.mark.parametrize(
    ("name", "input_", "shape", "outputs"),
    [
        ("yolov5s", "images", (1, 3, 640, 640), [(1, 25200, 85)]),
        ("mobilenetv3_saliency", "0", (1, 3, 352, 352), [(1, 1, 352, 352)]),
        ("fsrcnn", "input.1", (1, 1, 125, 125), [(1, 1, 484, 484)]),
        ("yolov3_mobilenet", "data", (1, 3, 256, 256), [(1, 100, 1), (1, 100, 1), (1, 100, 4)]),
    ],
)
@pytest.mark.slow
def test_architectures_have_their_shapes_and_respond_to_their_input(
    lab, name, input_, shape, outputs
):
    answers = []
    for seed in (0, 1):
        model = lab.prepared(ZOO / f"{name}.toml", input_seed=seed)
        assert model.bound.shapes == {input_: shape}
        answers.append(tensors.read(model.input_sets[0].expected))
    assert [output.shape for output in answers[0]] == outputs
    for one, other in zip(*answers, strict=True):
        assert np.abs(one - other).max() > 0.01 * np.abs(one).max()


@pytest.mark.parametrize("name", ["resnet18", "minilm"])
@pytest.mark.slow
def test_trained_models_pass(lab, name):
    result = lab.run(ZOO / f"{name}.toml")
    if result.outcome == "unavailable":
        pytest.skip(result.failure.message)
    assert result.outcome == "pass"
    assert result.warnings == ()


@pytest.mark.slow
def test_weights_rounded_to_float16_are_caught_in_resnet(lab):
    lab.settings(half="half_weights")
    assert lab.run(ZOO / "resnet18.toml", "half").outcome == "wrong-values"


@pytest.mark.slow
def test_int8_minilm_raises_no_false_alarm(lab):
    outcomes = [lab.run(ZOO / "minilm_int8.toml", input_seed=seed).outcome for seed in range(20)]
    assert outcomes == ["pass"] * 20


@pytest.mark.slow
def test_magika_passes_once_folded(lab):
    subprocess.run(
        [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "magika==1.0.3"], check=True
    )
    with zipfile.ZipFile(next(lab.root.glob("magika*.whl"))) as wheel:
        lab.write("models/model.onnx", wheel.read("magika/models/standard_v3_3/model.onnx"))
    assert lab.run().outcome == "import-error"
    assert lab.run(prepare="fold").outcome == "pass"
