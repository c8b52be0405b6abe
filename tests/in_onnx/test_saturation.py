"""The reference's 8-bit products are exact on every CPU."""

import platform
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.helpers.models import HEADER, parse
from tests.helpers.tools import python_on_cpu
from tvm_harness.in_onnx.reference.references import by_evaluator
from tvm_harness.in_onnx.reference.runtime import open_session, run_session
from tvm_harness.in_onnx.reference.saturation import with_unsigned_weights

SCALES = "<float s = {0.02}, float t = {3}, uint8 u = {7}, int8 z = {-3}>"
PRODUCT = "g (uint8[4,64] a, int8[64,16] b) => (int32[4,16] y) { y = MatMulInteger(a, b) }"
GRAPHS = [
    PRODUCT,
    f"g (uint8[4,64] a, int8[64,16] b) => (int32[4,16] y) {SCALES} {{y = MatMulInteger(a,b,u,z)}}",
    f"""g (uint8[4,64] a, int8[64,16] b) => (uint8[4,16] y) {SCALES}
        {{ y = QLinearMatMul(a, s, u, b, s, z, t, u) }}""",
]
WITHOUT_VNNI = f"""
import numpy as np, onnx, onnxruntime, pathlib
from tvm_harness.in_onnx.reference.runtime import open_session
model = onnx.parser.parse_model({HEADER + PRODUCT!r})
feeds = dict(a=np.full((4, 64), 255, np.uint8), b=np.full((64, 16), 127, np.int8))
for session in onnxruntime.InferenceSession(model.SerializeToString()), open_session(model, "."):
    print(session.run(None, feeds)[0][0, 0] == 64 * 255 * 127)
"""


@pytest.mark.parametrize("graph", GRAPHS)
def test_shifting_the_weights_changes_no_result(graph):
    random, model = np.random.default_rng(0), parse(graph)
    feeds = {"a": random.integers(0, 256, (4, 64), np.uint8)}
    feeds["b"] = random.integers(-128, 128, (64, 16), np.int8)
    shifted = with_unsigned_weights(model)
    assert shifted.graph.node[-1].input[1:] != model.graph.node[-1].input[1:]
    (ours,) = run_session(open_session(shifted, Path()), feeds)
    assert ours.tolist() == by_evaluator(model, Path(), feeds)[0].tolist()


@pytest.mark.needs("qemu-x86_64")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="it runs this Python under QEMU")
@pytest.mark.slow
def test_on_a_cpu_without_vnni_only_the_plain_session_saturates():
    command = [*python_on_cpu("Haswell"), "-c", WITHOUT_VNNI]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["False", "True"]
