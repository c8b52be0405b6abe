"""These tests match layers of tiny models, whose times do not matter."""

import pytest


@pytest.fixture(autouse=True)
def _onnxruntime_always_has_rows(monkeypatch):
    monkeypatch.setattr("tvm_harness.timing.summary._is_too_fine_to_profile", lambda _: False)
