"""Finding the lowest level that shows a failure."""

import pytest

from tvm_harness.core.case import Level
from tvm_harness.matrix.level_search import AtLevel, find_boundary

OK, SAME, OTHER = AtLevel.PASSES, AtLevel.SAME_FAILURE, AtLevel.OTHER_FAILURE


@pytest.mark.parametrize(
    ("level", "lower_levels", "failing", "passing"),
    [
        ("3", [OK, OK, OK], "3", "2"),
        ("3", [OK, OK, SAME], "2", "1"),
        ("3", [SAME], "0", None),
        # Level 3 runs the passes of level 1, so it inherits that failure.
        ("3", [OK, OTHER], "1", "0"),
        ("mine", [OK, OTHER, SAME], "2", "0"),
        ("mine", [OTHER] * 4, "mine", None),
    ],
)
def test_the_boundary(level, lower_levels, failing, passing):
    boundary = find_boundary(Level(level, ()), lambda lower: lower_levels[int(lower.name)])
    assert boundary.failing.name == failing
    assert (boundary.passing and boundary.passing.name) == passing
