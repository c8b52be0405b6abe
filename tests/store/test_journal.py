"""A journal keeps its complete records through an interruption."""

import pytest

from tvm_harness.core.errors import UsageError
from tvm_harness.store.journal import Journal


def test_a_truncated_last_line_is_dropped_and_appending_continues(tmp_path):
    journal = Journal(tmp_path / "numbers.jsonl", list[int])
    journal.append([1])
    with journal.path.open("a") as file:
        file.write("[2, 3")
    assert journal.read() == [[1]]
    journal.repair()
    journal.append([4])
    assert journal.read() == [[1], [4]]


def test_damage_before_the_last_line_is_an_error_that_names_the_file(tmp_path):
    (tmp_path / "numbers.jsonl").write_text("[1\n[2]\n")
    with pytest.raises(UsageError, match=r"numbers\.jsonl: damaged"):
        Journal(tmp_path / "numbers.jsonl", list[int]).read()
