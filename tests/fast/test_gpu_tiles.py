"""The tile of a product follows from the GPU, and is close to the best one that was measured."""

import runpy
import statistics
import subprocess
import sys

import onnx
import pytest

from tests.helpers.awkward_models import LONG_SUMS, with_weights
from tests.helpers.models import ROOT
from tests.helpers.tools import needs_nvcc
from tvm_harness.in_tvm.fast.cuda.hardware import Gpu
from tvm_harness.in_tvm.fast.cuda.tile_times import ranked_tiles
from tvm_harness.in_tvm.fast.cuda.tiles import ProductSizes

LAST_LAYER_OF_RESNET = ProductSizes(1, 49, 512, 4608, 4, False, True)


def test_a_small_gpu_splits_a_sum_less():
    h100, orin = (ranked_tiles(LAST_LAYER_OF_RESNET, gpu)[0] for gpu in (Gpu(90, 132), Gpu(87, 8)))
    assert orin.split < h100.split


@pytest.mark.parametrize("on_tensor_cores", [False, True])
def test_a_t4_gets_no_pipeline_and_no_more_shared_memory_than_it_has(on_tensor_cores):
    tiles = ranked_tiles(ProductSizes(1, 4096, 4096, 4096, 8, on_tensor_cores, True), Gpu(75, 40))
    assert {tile.stages for tile in tiles} == {1}
    assert max(tile.shared_bytes(on_tensor_cores) for tile in tiles) <= 64 * 1024


@pytest.mark.integration
@pytest.mark.parametrize("on_tensor_cores", [False, True])
def test_the_choice_is_near_the_best_for_products_left_out_of_the_fit(on_tensor_cores):
    benchmark = runpy.run_path(str(ROOT / "benchmarks/tiles.py"))
    products = benchmark["read_table"](
        ROOT / "benchmarks/data/tiles-h100-first.csv", on_tensor_cores
    )
    assert statistics.geometric_mean(benchmark["losses_when_left_out"](products)) <= 1.08


@needs_nvcc
@pytest.mark.integration
def test_the_multiprocessors_come_from_the_gpu_unless_the_target_states_them(lab):
    def program(target, **options):
        return lab.run(levels="fast", target=[target], **options).build.program

    lab.model("m", with_weights(LONG_SUMS))
    on_the_gpu = program("cuda -arch=sm_87", device=["emulated-cuda"])
    assert on_the_gpu == program("cuda -arch=sm_87 -model=108sm", compile_only=True)
    assert on_the_gpu != program("cuda -arch=sm_87 -model=1sm", device=["emulated-cuda"])


TUNING = """
import onnx, sys, tvm
from tvm.relax.frontend.onnx import from_onnx
from tvm_harness.in_tvm.fast.cuda.lowering import lower_products
from tvm_harness.in_tvm.fast.cuda.schedules import CUDA_RULES
target = tvm.target.Target({"kind": "cuda", "arch": "sm_80"})
kernel = lower_products(from_onnx(onnx.load(sys.argv[1])), target)["matmul"]
changes = CUDA_RULES.changes_to_try(kernel, target)
print(len(changes), sum(CUDA_RULES.schedule(kernel, target, each) is not None for each in changes))
"""


@pytest.mark.integration
def test_every_neighbouring_tile_of_a_symbolic_product_has_a_schedule(tmp_path):
    text = "g (float16[N,256] x) => (float16[N,256] y) { y = MatMul(x, h256x256) }"
    onnx.save(with_weights(text), model := tmp_path / "m.onnx")
    command = [sys.executable, "-c", TUNING, model]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    tried, scheduled = map(int, done.stdout.split())
    assert scheduled == tried > 0
