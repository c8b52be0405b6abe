"""Each kind of wrong output is planted in a real build, and must be named."""

import numpy as np
import onnx
import pytest

from tests.helpers.models import parse


def convolution():
    model = parse("g (float[1,8,8,8] x) => (float[1,8,6,6] y) { y = Conv(x, w) }")
    weights = np.random.default_rng(0).standard_normal((8, 8, 3, 3), dtype=np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return model


@pytest.mark.parametrize(
    ("function", "outcome", "words"),
    [
        ("wrong_value", "wrong-values", "elements differ; the worst, at ["),
        ("wrong_shape", "wrong-shape", "shape [1,1,8,6,6], and should be [1,8,6,6]"),
        ("wrong_dtype", "wrong-dtype", "dtype float64, and should be float32"),
        ("half_weights", "wrong-values", "and its allowance is"),
    ],
)
def test_wrong_answers(lab, function, outcome, words):
    lab.model("conv", convolution())
    lab.settings(bad=function)
    good, bad = lab.run_all(levels="0,bad")
    assert good.outcome == "pass"
    assert bad.outcome == outcome
    assert words in bad.failure.message
