"""The figures that say how far an output is from another."""

import numpy as np
import pytest

from tvm_harness.compare.output_errors import errors_of
from tvm_harness.core.accuracy import OutputError


def error_of(ours, theirs, name="y"):
    return errors_of([name], [({name: np.float32(ours)}, {name: np.float32(theirs)})]).get(name)


def test_equal_infinities_and_nans_are_no_error():
    values = [np.nan, -np.inf, 1e30, 2e30]
    assert error_of(values, values) == OutputError(0, pytest.approx(1))


def test_a_nan_on_one_side_is_not_hidden():
    assert "NaN or infinite" in str(error_of([np.nan, 1], [0, 1]))


def test_zeros_have_no_direction():
    assert error_of([0, 0], [0, 1]) == OutputError(1, None)


def test_a_tie_in_the_expected_scores_agrees_with_either_class():
    assert error_of([[1, 2, 0], [1, 2, 0]], [[2, 2, 0], [2, 1, 0]]).top1 == 0.5


@pytest.mark.parametrize(
    ("name", "shape", "rows"),
    [
        ("y", (2, 5), 2),
        ("y", (2, 5, 1, 1), 2),
        ("logits", (2, 3, 5), 6),
        ("y", (2, 3, 5), None),
        ("embedding", (2, 5), None),
        ("scores", (2, 1), None),
    ],
)
def test_only_class_scores_have_a_best_class(name, shape, rows):
    assert error_of(np.ones(shape), np.ones(shape), name).rows == rows


@pytest.mark.parametrize(("ours", "theirs"), [([], []), ([1, 2], [1])])
def test_nothing_is_stated_where_nothing_was_compared(ours, theirs):
    assert error_of(ours, theirs) is None
