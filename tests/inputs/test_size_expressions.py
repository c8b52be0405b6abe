"""Sizes that JAX and PyTorch write as formulas."""

import pytest

from tvm_harness.inputs.size_expressions import evaluate_size
from tvm_harness.inputs.sizes import parse_dims


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("floordiv(h, 2)", 3),
        ("2*mod(h, 4) + h^2", 55),
        ("max(- h + 9, 1)", 2),
        ("((h - 1)//2) + 1", 4),
        ("CeilToInt(IntTrueDiv(h, 2))", 4),
        ("ceiling(h/2)", 4),
        ("Min(512, past length + h)", 12),
        ("h/2*2", 6),
        ("h", None),
        ("floordiv(w, 2)", None),
        ("print(h)", None),
    ],
)
def test_a_formula(name, size):
    assert evaluate_size(name, {"h": 7, "past length": 5}) == size


def test_a_name_with_a_comma_can_be_given():
    assert parse_dims(["b=3,floordiv(h, 2)=4, c=1"]) == {"b": 3, "floordiv(h, 2)": 4, "c": 1}


def test_a_derived_size_follows_the_one_that_is_given(lab):
    lab.misjudged("jax_half_dim")
    assert lab.prepared(dim=["h=8"]).dims == {"b": 3, "h": 8, "floordiv(h, 2)": 4}
