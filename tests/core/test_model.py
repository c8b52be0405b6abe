"""A manifest that contradicts itself is refused with the reason."""

import tomllib

import msgspec
import pytest

from tvm_harness.core.model import Manifest


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('source = { url = "u", file = "f" }', "`url` cannot be combined"),
        ('source.huggingface = "a/b"', "`huggingface` needs `file`"),
        ('source.builder = "net.py"', "FILE.py:FUNCTION"),
        ("source.arguments.size = 3", "need a `builder`"),
        ("inputs.x = { range = [0, 1], values = 1 }", "give only one of"),
        ("inputs.x.range = [1, 0]", "lowest, highest"),
        ('comparators = [{ kind = "top-k", outputs = ["y"], scores = "s" }]', "one of `outputs`"),
    ],
)
def test_a_contradiction_is_refused(text, reason):
    with pytest.raises(msgspec.ValidationError, match=reason):
        msgspec.convert(tomllib.loads(text), Manifest)
