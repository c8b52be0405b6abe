import pytest

from tvm_harness.core.layers import Profile


@pytest.mark.parametrize(("whole", "overhead"), [(100, 20), (8, 3), (4, 0)])
def test_the_instruments_own_time_is_not_counted_as_overhead(whole, overhead):
    assert Profile([], [2, 3], overhead=20).within(whole).overhead == overhead
