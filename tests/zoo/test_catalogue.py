"""How models are named and found."""

import pytest

from tests.helpers.models import RELU, parse
from tvm_harness.core.errors import UsageError


def test_models_with_the_same_name(lab):
    for folder in "ab":
        lab.write(f"{folder}/model.onnx", parse(RELU).SerializeToString())
    assert [r.model for r in lab.run_all("a/model.onnx,b")] == ["a/model.onnx", "b/model.onnx"]
    lab.model("one/twin")
    lab.model("two/twin")
    assert "both called 'twin'" in lab.run("twin").failure.message


def test_mistyped_names_get_the_nearest(lab):
    lab.model("resnet18")
    with pytest.raises(UsageError, match="did you mean 'resnet18'"):
        lab.run("resnet81")
    with pytest.raises(UsageError, match="did you mean 'stock'"):
        lab.run(levels="stok")
