"""Ordinary exports of transformers ship with variable lengths."""

import pytest

from tests.helpers.exports import export, run_python
from tests.helpers.models import DATA

pytestmark = pytest.mark.integration

BESIDE_ONNXRUNTIME = """
import onnxruntime
model, session = loader.load(), onnxruntime.InferenceSession({path!r})

def agreed(feeds):
    outputs = model.run(feeds)
    for ours, theirs in zip(outputs.values(), session.run(None, feeds), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4, strict=True)
    return outputs
"""
CLASSIFY = """
for batch, length in [(1, 1), (1, 2), (3, 7), (1, 64), (2, 65), (1, 320), (1, 321)]:
    ids = np.random.default_rng(length).integers(128, size=(batch, length))
    agreed({"input_ids": ids, "attention_mask": np.int64(np.arange(length) <= ids[:, :1])})
    print(length)
"""
GENERATE = """
ids, total = np.array([[5, 17, 99]]), 3
past = {f"past.0.{kind}": np.zeros((1, 2, 0, 8), "float32") for kind in ("key", "value")}
while True:
    outputs = agreed({"input_ids": ids, "attention_mask": np.ones((1, total), "int64"), **past})
    past = {name: outputs[name.replace("past", "present")] for name in past}
    ids = outputs["logits"][:, -1:].argmax(-1)
    print(total)
    total += 1
"""


def use(folder, name, source):
    path = DATA / f"transformers/{name}.onnx"
    moved, found = export(folder, path)
    assert (found["prepare"], found["opt_level"], found["warnings"]) == ("repair", "fast", [])
    return run_python(moved, BESIDE_ONNXRUNTIME.format(path=str(path)) + source), found


def test_a_classifier_takes_every_length_that_it_has_positions_for(tmp_path):
    done, _ = use(tmp_path, "distilbert", CLASSIFY)
    assert done.stdout.split()[-1:] == ["320"], done.stderr
    assert "ValueError: seq must be at most 320" in done.stderr


def test_a_decoder_generates_with_its_cache_until_its_positions_end(tmp_path):
    done, found = use(tmp_path, "gpt2", GENERATE)
    assert done.stdout.split()[-1:] == ["320"], done.stderr
    assert "ValueError: past + seq must be at most 320" in done.stderr
    assert "past=0" in found["limits"][0]
