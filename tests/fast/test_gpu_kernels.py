"""The CUDA kernels of the level `fast` give right answers on the emulator, and never race."""

import pytest

from tests.helpers import awkward_models as awkward
from tests.helpers.awkward_models import (
    BROADCAST,
    ENCODER,
    LONG_SUMS,
    PAIRS,
    REDUCTIONS,
    SYMBOLIC_BATCH,
    SYMBOLIC_IMAGE,
    in_half,
    with_weights,
)
from tests.helpers.tools import needs_nvcc

pytestmark = [needs_nvcc, pytest.mark.integration]


def check(lab, text, levels="fast", **options):
    lab.model("m", with_weights(text))
    result = lab.run(levels=levels, device=["emulated-cuda"], **options)
    assert result.outcome == "pass", result.describe()
    assert not [each for each in result.warnings if each.startswith(("race", "overrun"))]
    return result


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(awkward.CONVOLUTIONS, id="convolutions"),
        pytest.param(awkward.OTHER_RANKS, id="other-ranks"),
        pytest.param(awkward.QUANTIZED, id="quantized"),
        pytest.param(LONG_SUMS, id="long-sums"),
        pytest.param(BROADCAST, id="broadcast"),
        pytest.param(REDUCTIONS, id="reductions"),
        pytest.param(awkward.MANY_ROWS, id="many-rows"),
        pytest.param(awkward.HALF_DECODER, id="half-decoder"),
        pytest.param(awkward.SINGLE_TERMS, id="single-terms"),
        pytest.param(awkward.TINY_ROWS, id="tiny-rows"),
        pytest.param(awkward.UNUSED_PART, id="unused-part"),
        pytest.param(in_half(LONG_SUMS), id="half-long-sums"),
        pytest.param(in_half(ENCODER), id="half-encoder"),
    ],
)
def test_every_kernel_has_our_schedule(lab, text):
    assert check(lab, text).build.unscheduled == ()


@pytest.mark.parametrize(
    ("text", "dims"),
    [
        pytest.param(awkward.ATTENTION, ["B=2", "T=67"], id="attention"),
        pytest.param(SYMBOLIC_IMAGE, ["N=2", "H=7", "W=9"], id="image"),
        pytest.param(SYMBOLIC_BATCH, ["N=3"], id="batch"),
        pytest.param(awkward.STRIDED_BLOCK, ["N=2", "H=21", "W=14"], id="strided-block"),
        pytest.param(awkward.STRIDED_ATTENTION, ["B=2", "T=139"], id="strided-attention"),
        pytest.param(awkward.HALVES, ["N=7"], id="halves"),
        pytest.param(in_half(awkward.ATTENTION), ["B=2", "T=67"], id="half-attention"),
        pytest.param(in_half(awkward.STRIDED_BLOCK), ["N=2", "H=21", "W=14"], id="half-block"),
    ],
)
def test_symbolic_sizes(lab, text, dims):
    assert check(lab, text, dim=dims).build.unscheduled == ()


@pytest.mark.parametrize("size", ["0", "N"])
def test_no_kernel_runs_on_an_empty_tensor(lab, size):
    text = """g (float[3,N] a, float[5,N] b, float[N,40] r, float[N,4,6,6] x, float[3,40] c)
        => (float[3,5] sums, float[3,N] none, float[?,40] rows, float[N,8,4,4] images) {
        sums = Gemm<transB=1>(a, b, w5) none = Softmax(a) images = Conv(x, w8x4x3x3)
        p = MatMul(r, w40x40) s = Softmax(p) rows = Concat<axis=0>(s, c) }"""
    dims = ["N=0"] if size == "N" else []
    check(lab, text.replace("N", size), dim=dims, target=["cuda -arch=sm_90"])


@pytest.mark.parametrize("arch", ["sm_75", "sm_87", "sm_90"])
def test_an_encoder_layer_takes_six_launches_on_any_gpu(lab, arch):
    build = check(lab, ENCODER, target=[f"cuda -arch={arch}"]).build
    assert build.kernels == 6
    assert build.has_graphs
    assert ("OverlapLaunches" in build.changed_by) == (arch == "sm_90")


def test_convolutions_of_one_input_are_combined_with_their_activations(lab):
    together = check(lab, PAIRS).build
    apart = check(lab, PAIRS, "fast-no-CombineProducts").build
    assert together.kernels == apart.kernels - 1
    assert "CombineProducts" in together.changed_by


@pytest.mark.parametrize("name", ["ScheduleKernels", "LowerProducts", "FuseRows", "cuda-graph"])
def test_any_part_can_be_left_out(lab, name):
    build = check(lab, ENCODER, f"fast-no-{name}").build
    assert build.program != check(lab, ENCODER).build.program


def test_a_kernel_that_falls_back_to_dlight_is_named(lab):
    text = "g (float[4,50] x) => (int64[4,1] y) { r = Exp(x) y = ArgMax<axis=1>(r) }"
    result = check(lab, text)
    (name,) = result.build.unscheduled
    assert any(f"1 kernel that fell back to DLight: {name}" in each for each in result.warnings)


@pytest.mark.parametrize("dtype", ["double", "int64", "uint32", "uint64"])
def test_wide_types_avoid_dlights_product_which_writes_past_its_result(lab, dtype):
    text = f"""g ({dtype}[6,8] a, {dtype}[8] v, {dtype}[3,700] b, {dtype}[700,5] c)
        => ({dtype}[6] y, {dtype}[3,5] z) {{ y = MatMul(a, v) z = MatMul(b, c) }}"""
    assert check(lab, text).build.unscheduled == ()


def test_a_square_of_a_negative_number_is_right(lab):
    lab.shipped("pow_square")
    assert lab.run(levels="fast-no-SquaresToProducts", device=["emulated-cuda"]).outcome == "pass"


@pytest.mark.parametrize(
    "text",
    [LONG_SUMS, in_half(ENCODER), awkward.STRIDED_BLOCK],
    ids=["float32", "float16", "symbolic"],
)
def test_under_the_previous_tvm(lab, old_python, text):
    lab.model("m", with_weights(text))
    options = {"target": ["cuda -arch=sm_90"], "compile_only": True, "tvm_python": old_python}
    result = lab.run(levels="fast", **options)
    assert result.outcome == "compiled", result.describe()
    assert result.build.unscheduled == ()


@pytest.mark.parametrize("level", ["fast", "fast-no-LowerProducts"])
def test_a_sum_over_sizes_that_are_expressions(lab, level):
    text = """g (float[1,N,8,N] x) => (float[1,1,1,1] y)
        { p = AveragePool<kernel_shape=[3,2]>(x) y = ReduceSum(p) }"""
    check(lab, text, level, dim=["N=5"])


def test_a_product_whose_size_is_an_expression_of_the_data_compiles(lab):
    text = """g (float[40] x) => (float[?,?,?] y) {
        n = NonZero(x) f = Cast<to=1>(n) u = Mul(w1x8x1, f)
        y = Conv<strides=[2], group=2>(u, w8x4x3) }"""
    lab.model("m", with_weights(text))
    result = lab.run(levels="fast", target=["cuda -arch=sm_80"], compile_only=True)
    assert result.outcome == "compiled", result.describe()
