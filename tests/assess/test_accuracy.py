"""`assess` says how far the build is from onnxruntime, and from the original model."""

import json

import numpy as np
import pytest

from tests.helpers.models import HEADER

SCALED = (
    "g ({0}[N,3] x) => ({0}[N,3] y) <float[3] w = {{{1}}}> {{ s = CastLike(w, x) y = Mul(x, s) }}"
)
HOW = ("--opt-level=2", "--no-timing")


@pytest.fixture
def retrained(project):
    project.model("m", SCALED.format("float", "1, 1, 1"))
    np.savez(project.root / "models/m.inputs.a.npz", x=np.float32([[3, 0, 4], [0, 2, 1]]))
    np.savez(project.root / "models/m.inputs.b.npz", x=np.float32([[1, 0, 0], [5, 1, 1]]))
    return project


def test_the_figures_are_those_of_the_users_samples(retrained):
    original = SCALED.format("double", "1, 1, 0").replace(" x", " pixels").replace("(x", "(pixels")
    retrained.write("original.onnxtxt", HEADER + original)
    done = retrained.cli("assess", "m", "--original=original.onnxtxt", "--json", *HOW)
    found = json.loads(done.stdout)
    assert found["errors"] == {"y": {"largest": 0, "cosine": 1, "top1": 1, "rows": 4}}
    moved = {"largest": 4, "cosine": pytest.approx((13 / 30) ** 0.5), "top1": 0.75, "rows": 4}
    assert found["errors_to_original"] == {"y": moved}
    report = " ".join(retrained.cli("report", found["run"]).stdout.split())
    assert "Accuracy, on your 2 input sets" in report
    assert "y original.onnxtxt 4 0.658281 3 of 4" in report


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "there is no such file"),
        ("not a model", "original.onnxtxt"),
        ("g (float[N,4] x) => (float[N,4] y) { y = Neg(x) }", "its input 'x' is float32[N,4]"),
        ("g (uint8[N,3] x) => (uint8[N,3] y) { y = Abs(x) }", "its input 'x' is uint8[N,3]"),
        ("g (float[3] x, float[3] z) => (float[3] y) { y = Add(x, z) }", "it takes x, z"),
        ("g (float[N,3] x) => (float a, float b) { a = Neg(x) b = Abs(x) }", "it gives a, b"),
    ],
)
def test_an_original_that_does_not_match_is_refused_at_once(retrained, content, cause):
    if content is not None:
        retrained.write("original.onnxtxt", HEADER + content)
    done = retrained.cli("assess", "m", "--original=original.onnxtxt", *HOW)
    assert done.returncode == 2
    assert cause in done.stderr
    assert ": pass" not in done.stderr


def test_an_output_that_the_original_gives_in_another_shape_is_named(retrained):
    graph = "g (float[N,3] x) => (float[3,N] y) { y = Transpose(x) }"
    retrained.write("original.onnxtxt", HEADER + graph)
    done = retrained.cli("assess", "m", "--original=original.onnxtxt", *HOW)
    assert "the original has no output of the same shape for y" in done.stdout
