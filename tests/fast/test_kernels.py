"""The kernels of the level `fast` give right answers at awkward sizes, with every vector unit."""

import numpy as np
import onnx
import pytest

from tests.helpers.models import parse
from tests.helpers.tools import needs_arm_tools, needs_nvcc
from tvm_harness.suites.conformance import CONFORMANCE

CONVOLUTIONS = """g (float[2,5,9,11] x) => (float[2,19,5,6] a, float[2,19,5,6] b,
        float[2,15,7,9] c, float[2,6,17,33] d, float[2,19,1,1] e) <float lo = {0}, float hi = {6}> {
    p = Conv<strides=[2,2], pads=[1,1,1,1]>(x, w19x5x3x3, w19)
    q = Mul(hi, p)
    a = Clip(q, lo, hi)
    r = Conv<group=19, dilations=[2,1], pads=[2,0,2,2]>(a, w19x1x3x3)
    l = LeakyRelu(r)
    b = HardSwish(l)
    s = Conv(x, w6x5x1x1)
    c = Conv<group=3>(s, w15x2x3x3)
    d = ConvTranspose<strides=[2,3], pads=[1,0,2,1], output_padding=[1,0], group=2>(s, w6x3x3x4)
    t = MaxPool<kernel_shape=[2,2]>(b)
    e = GlobalAveragePool(t) }"""
ATTENTION = """g (float[B,T,40] x) => (float[B,T,37] y) {
    q = MatMul(x, w40x40)
    k = Transpose<perm=[0,2,1]>(x)
    s = MatMul(q, k)
    p = Softmax(s)
    m = MatMul(p, x)
    n = LayerNormalization(m, w40)
    o = MatMul(n, w40x37)
    y = Erf(o) }"""
QUANTIZED = """g (uint8[7,34] a, int8[34,21] b, uint8[3,5] c, uint8[5,8] d, int32[3,4] e,
        int32[4,8] f) => (int32[7,21] x, int32[3,8] y, int32[3,8] z)
        <uint8 zero = {131}, int8 other = {-7}, int32 large = {40000}> {
    x = MatMulInteger(a, b, zero, other)
    y = MatMulInteger(c, d, zero)
    wide = Add(e, large)
    z = MatMul(wide, f) }"""
OTHER_RANKS = """g (float[1,3,20] x, float[4,3,3] v, float[1,2,4,5,6] u)
        => (float[1,4,10] a, float[1,2,40] b, float[1,9,3,4,5] c) {
    a = Conv<strides=[2], pads=[1,1]>(x, v)
    b = ConvTranspose<strides=[2], pads=[1,1]>(x, w3x2x4)
    c = Conv(u, w9x2x2x2x2) }"""
SORTED = """g (float[64,500] x) => (float[64,3] y, int64[64,3] i) <int64[1] k = {3}>
    { r = Tanh(x) y, i = TopK(r, k) }"""
DIVIDED = """g (float[64,500] x) => (float[64,3] y, int64[64,3] q, int64[64,3] r)
        <int64[1] k = {3}, int64 one = {1}, int64 n = {9000}>
    { y, i = TopK(x, k) j = Add(i, one) d, e = TopK(j, k) q = Div(n, d) r = Mod(n, d) }"""
# TVM fails to lower each of these if it is vectorized, analysed or folded in the obvious way.
HARD_TO_LOWER = """g (float[2,16] x, int64[1,2] i,
        int64[1] start, int64[1] end)
        => (int32[2,16] a, float[2,16] b, float[1,2,16] c, float[?,?] f) {
    e = Elu(x)
    a = Cast<to=6>(e)
    b = Cosh(x)
    c = Gather(x, i)
    f = Slice(x, start, end) }"""
SHRINKING = """g (float[2,2,2,N] x) => (float[?,?,?,?] y)
    { p = Conv(x, w2x2x2x2) y = MaxPool<kernel_shape=[1,2]>(p) }"""
# TVM's analyses fail if loops are fused over the sizes `N - 2` and `5 - N` of these results.
SIZES_THAT_ARE_SUMS = [
    """g (float[3,3,N] x, float[3,3,3] v, float[2] u) => (float[?,?,?] y, float[2] z)
        <int64 axis = {0}> { y = Conv(x, v) z = CumSum(u, axis) }""",
    "g (float[2,N,4,4] x, float[4,N,1,N] v) => (float[?,?,?,?] y) { y = Conv(x, v) }",
]
NOT_REWRITTEN = """g (float[1,1,3,3] x) => (float[1,1,3,3] a, float[1,1,5,5] b) {
    a = LeakyRelu<alpha=2.0>(x)
    b = ConvTranspose<dilations=[2,2]>(x, w1x1x2x2) }"""
# The stride is larger than the window, divides it along one axis, and leaves a remainder.
WINDOWS = """g (float[2,4,3,4] x) => (float[?,?,?,?] a, float[?,?,?,?] b, float[?,?,?,?] c) {
    a = ConvTranspose<strides=[2,3], output_padding=[1,2], group=2>(x, w4x3x1x2)
    b = ConvTranspose<strides=[2,3], pads=[3,0,2,4], group=4>(x, w4x1x4x5)
    c = ConvTranspose<strides=[4,4], pads=[3,3,3,3], output_padding=[1,1]>(x, w4x1x9x9) }"""
WHOLE = "every kernel has a schedule, so 0% of the time is in unscheduled kernels"


def with_weights(text):
    """A name such as `w4x3` becomes a random constant of that shape."""
    model, random = parse(text), np.random.default_rng(0)
    names = {name for node in model.graph.node for name in node.input}
    for name in sorted(name for name in names if name[0] == "w" and name[1].isdigit()):
        values = random.normal(0, 0.3, [int(size) for size in name[1:].split("x")])
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(values), name))
    return model


def check(lab, text, levels="fast", **options):
    lab.model("m", with_weights(text))
    result = lab.run(levels=levels, **options)
    assert result.outcome == "pass", result.describe()
    return result


def test_convolutions_stay_channels_last_and_are_all_scheduled(lab):
    result = check(lab, CONVOLUTIONS, target=["native"])
    assert WHOLE in result.notes
    rewrites = {"ConvTransposeToConv", "ActivationsToMinMax", "PutConstantsSecond", "PackWeights"}
    assert rewrites <= set(result.build.changed_by)


def test_a_rewrite_is_left_out_where_it_would_not_be_exact(lab):
    lab.settings(own=["ConvTransposeToConv", "ActivationsToMinMax", "LegalizeOps"])
    changed_by = check(lab, NOT_REWRITTEN, "own").build.changed_by
    assert {"ConvTransposeToConv", "ActivationsToMinMax"}.isdisjoint(changed_by)


def test_an_infinite_pixel_of_a_transposed_convolution_reaches_only_its_window(lab):
    pixels = np.ones((2, 4, 3, 4), np.float32)
    pixels[0, 1, 1, 2] = np.inf
    np.savez(lab.root / "models/m.inputs.npz", x=pixels)
    assert "ConvTransposeToConv" in check(lab, WINDOWS, target=["native"]).build.changed_by


def test_a_clip_whose_bounds_are_attributes(lab):
    model = parse("g (float[64] x) => (float[64] y) { y = Clip<min=-0.25, max=0.5>(x) }")
    model.opset_import[0].version = 10
    lab.model("m", model)
    result = lab.run(levels="fast")
    assert result.outcome == "pass"
    assert "ActivationsToMinMax" in result.build.changed_by


def test_attention_with_symbolic_sizes(lab):
    result = check(lab, ATTENTION, target=["native"], dim=["B=2", "T=67"])
    assert result.unscheduled_share == 0


def test_a_batch_of_stored_matrices_is_packed(lab):
    text = "g (float[2,1,5,7] x) => (float[2,3,5,70] y) { y = MatMul(x, w3x7x70) }"
    assert "PackWeights" in check(lab, text, target=["native"]).build.changed_by


@pytest.mark.integration
def test_kernels_that_are_hard_to_lower(lab):
    assert "VectorizeActivations" in check(lab, HARD_TO_LOWER, target=["native"]).build.changed_by


@pytest.mark.integration
def test_a_size_that_is_an_expression(lab):
    assert WHOLE in check(lab, SHRINKING, dim=["N=7"]).notes


@pytest.mark.integration
@pytest.mark.parametrize("text", SIZES_THAT_ARE_SUMS, ids=["transposed", "fused"])
def test_a_size_that_is_a_sum(lab, text):
    check(lab, text, target=["native"], dim=["N=3"])


def test_quantized_products_are_exact(lab):
    assert check(lab, QUANTIZED, target=["native"]).error == 0


@pytest.mark.integration
def test_one_and_three_dimensions(lab):
    assert WHOLE in check(lab, OTHER_RANKS).notes


@pytest.mark.integration
@pytest.mark.parametrize("text", [CONVOLUTIONS, ATTENTION, QUANTIZED], ids=range(3))
def test_with_sse2(lab, text):
    assert WHOLE in check(lab, text).notes


@pytest.mark.integration
def test_a_fixed_size_that_no_tile_divides(lab):
    result = check(lab, ATTENTION, target=["native"], dim=["B=1", "T=197"], prepare="bind")
    assert result.threads >= 2


@pytest.mark.integration
def test_one_symbolic_build_is_right_at_every_size(lab):
    lab.model("m", with_weights(ATTENTION))
    assert lab.run(levels="fast", suite="sizes").outcome == "pass"


@pytest.mark.integration
@pytest.mark.parametrize("name", ["ConvertLayout", "PackWeights", "ScheduleKernels"])
def test_any_pass_can_be_left_out(lab, name):
    assert name not in check(lab, CONVOLUTIONS, f"fast-no-{name}").build.changed_by


@needs_arm_tools
@pytest.mark.integration
@pytest.mark.parametrize("text", [CONVOLUTIONS, ATTENTION, QUANTIZED], ids=range(3))
def test_on_aarch64(lab, text):
    assert check(lab, text, device=["qemu-aarch64"], target=["native"]).emulated


@pytest.mark.integration
@pytest.mark.parametrize("text", [CONVOLUTIONS, ATTENTION, QUANTIZED], ids=range(3))
def test_under_the_previous_tvm(lab, old_python, text):
    assert WHOLE in check(lab, text, tvm_python=old_python).notes


def test_it_builds_for_avx512_without_such_a_cpu(lab):
    lab.model("m", with_weights(QUANTIZED))
    result = lab.run(levels="fast", target=["llvm -mcpu=cascadelake"], compile_only=True)
    assert result.outcome == "compiled"
    assert result.build.unscheduled == ()


@pytest.mark.integration
def test_it_is_deterministic(lab):
    first, second = (check(lab, QUANTIZED, no_cache=True).build for _ in range(2))
    assert not second.cached
    assert first.program == second.program


def test_the_time_in_unscheduled_kernels_is_reported(lab):
    result = check(lab, SORTED)
    assert result.build.unscheduled == ("topk",)
    assert 0 < result.unscheduled_share < 1


def test_kernels_that_divide_by_integers_are_timed_too(lab):
    assert 0 < check(lab, DIVIDED).unscheduled_share < 1


@pytest.mark.integration
def test_an_activation_of_a_bfloat16_input(lab):
    session, (case,) = lab.open("onnx.geglu_bfloat16_expanded", "fast", select=CONFORMANCE)
    assert lab.results_of(session, [case], "conformance")[0].outcome == "pass"


@pytest.mark.integration
@needs_nvcc
def test_on_a_gpu_it_is_level_two_and_says_so(lab):
    lab.model("m")
    two, fast = (lab.run(levels=name, device=["emulated-cuda"]) for name in ("2", "fast"))
    assert fast.build.program == two.build.program
    assert any("fast is level 2" in note for note in fast.notes)
