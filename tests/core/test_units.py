"""Durations as people write them."""

import pytest

from tvm_harness.core.errors import UsageError
from tvm_harness.core.units import parse_duration


def test_durations_as_people_write_them():
    texts = ("90", "90s", "1.5m", "1H 30M", "2 d", "1w")
    assert [parse_duration(text, "") for text in texts] == [90, 90, 90, 5400, 172800, 604800]
    for text in ("", "h", "-1h", "3 hours", "1e9"):
        with pytest.raises(UsageError, match="not a duration"):
            parse_duration(text, "")
