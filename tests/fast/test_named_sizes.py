"""The checks and the tuner still know a size after the level `fast` has given it a name."""

import json
import subprocess
import sys

import onnx
import pytest

import tvm_harness
from tests.helpers.awkward_models import with_weights

pytestmark = pytest.mark.integration
SHAPES = """
import json, onnx, sys, tvm, types
sys.modules["tvm_harness"] = package = types.ModuleType("tvm_harness")
package.__path__ = sys.argv[2:]
from tvm.relax.frontend.onnx import from_onnx
from tvm_harness.in_tvm.fast.cuda.lowering import lower_products
from tvm_harness.in_tvm.relax_types import describe_type, dims_in
target = tvm.target.Target({"kind": "cuda", "arch": "sm_80"})
module = lower_products(from_onnx(onnx.load(sys.argv[1])), target)
result = module["main"].body.body.ty
given = {"size0": 21}
print(json.dumps([describe_type(result, dims).shape for dims in (given, dims_in(module, given))]))
"""


@pytest.mark.parametrize("is_old", [False, True], ids=["current", "previous"])
def test_a_named_size_has_its_value_and_leaves_the_models_names_alone(tmp_path, old_python, is_old):
    text = "g (float[1,8,size0] x) => (float[?,?,?] y) { y = Conv<strides=[2]>(x, w16x8x3) }"
    onnx.save(with_weights(text), model := tmp_path / "m.onnx")
    command = [old_python if is_old else sys.executable, "-c", SHAPES, model, *tvm_harness.__path__]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout) == [[1, 16, None], [1, 16, 10]]
