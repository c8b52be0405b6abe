"""What the level `fast` makes of whole networks for an H100, as far as the compiler can show."""

import re
import subprocess

import pytest

from tests.helpers.gpu import rewriting_nvcc
from tests.helpers.models import ROOT
from tests.helpers.tools import needs_nvcc

pytestmark = [needs_nvcc, pytest.mark.slow]
TOKENS = {"dim": ["batch_size=1", "sequence_length=128"], "prepare": "bind"}


@pytest.mark.parametrize(
    ("name", "options", "most_launches", "narrow_products"),
    [
        ("resnet18", {}, 40, 1),  # the image has three channels
        ("minilm", TOKENS, 90, 0),
        ("yolov5s", {}, 90, 1),
        ("mobilenetv3_saliency", {}, 85, 1),
        ("fsrcnn", {}, 8, 3),  # one channel, and twice five
    ],
)
def test_few_launches_no_spills_and_wide_loads(
    lab, monkeypatch, name, options, most_launches, narrow_products
):
    copying = rewriting_nvcc(lab, monkeypatch, f"w {lab.root}/kernels.cu")
    options = options | {"tvm_python": copying["tvm_python"], "target": ["cuda -arch=sm_90"]}
    model = str(ROOT / "models" / f"{name}.toml")
    build = lab.run(model, "fast", compile_only=True, **options).build
    assert build.kernels <= most_launches
    assert (build.unscheduled, build.has_graphs) == ((), True)

    command = ["nvcc", "-cubin", "-arch=sm_90", "-Xptxas=-v", "--keep", "kernels.cu"]
    done = subprocess.run(command, cwd=lab.root, capture_output=True, text=True, check=True)
    assert set(re.findall(r"(\d+) bytes (?:spill|stack)", done.stderr)) == {"0"}
    kernels = (lab.root / "kernels.ptx").read_text().split(".entry ")[1:]
    products = [each for each in kernels if "buf_dyn_shmem" in each]
    narrow = [each for each in products if re.search(r"cp\.async\.ca|st\.shared\.[fub]\d", each)]
    assert len(products) > len(narrow) == narrow_products
