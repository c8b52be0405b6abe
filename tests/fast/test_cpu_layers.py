"""What the level `fast` does on a CPU for float16, int8, long attention and branches."""

import re
import subprocess

import numpy as np
import onnx
import pytest

from tests.fast.test_arithmetic import outputs_at
from tests.fast.test_kernels import WHOLE, check
from tests.helpers.awkward_models import ENCODER, in_half, with_weights
from tests.helpers.models import BRANCH_NOT_TAKEN, quantized_network
from tests.helpers.tools import needs_arm_tools

LONG_ATTENTION = """g (float[B,2,517,8] q, float[B,2,8,515] k, float[B,2,515,12] v, float[515] mask)
        => (float[?,?,?,?] y) {
    s = MatMul(q, k) m = Add(s, mask) p = Softmax(m) y = MatMul(p, v) }"""


def instructions_of(lab, target, objdump="objdump"):
    library = lab.observed(levels="fast", target=[target], compile_only=True).build.library
    return subprocess.check_output([objdump, "--disassemble", library], text=True)


def test_a_long_sum_of_float16_keeps_growing(lab):
    text = """g (float16[1,8,112,112] x) => (float16[1,8,1,1] y)
        { r = Sigmoid(x) y = GlobalAveragePool(r) }"""
    check(lab, text, target=["native"])
    assert lab.run(levels="2").outcome == "wrong-values"


@pytest.mark.integration
def test_an_encoder_in_float16(lab):
    assert WHOLE in check(lab, in_half(ENCODER), target=["native"]).notes


def test_weights_in_float16_stay_so(lab):
    lab.model(
        "m", with_weights("g (float16[8,768] x) => (float16[8,768] y) { y = MatMul(x, h768x768) }")
    )
    result = lab.run(levels="fast", target=["llvm -mcpu=haswell"], compile_only=True)
    assert result.build.library_bytes < 2.5 * 768 * 768


def test_a_quantized_network_keeps_its_weights_in_int8(lab):
    lab.model("m", quantized_network(channels=192, side=4))
    result = lab.run(levels="fast", target=["native"])
    assert result.outcome == "pass", result.describe()
    assert {"MultiplyIntegers", "UseLookupTables"} <= set(result.build.changed_by)
    assert result.build.library_bytes < 1.5 * 3 * 192 * 192 * 9


@pytest.mark.integration
@pytest.mark.parametrize(
    ("cpu", "instruction"),
    [("haswell", "vpmaddwd"), ("alderlake", "vpdpbusd"), ("cascadelake", "vpdpbusd")],
)
def test_a_quantized_network_multiplies_integers(lab, cpu, instruction):
    lab.model("m", quantized_network())
    found = set(re.findall(r"vfmadd|vpmaddwd|vpdp\w+", instructions_of(lab, f"llvm -mcpu={cpu}")))
    assert found == {instruction}


@needs_arm_tools
@pytest.mark.integration
def test_a_quantized_network_uses_arms_dot_product(lab):
    lab.model("m", quantized_network())
    target = "llvm -mtriple=aarch64-linux-gnu -mcpu=cortex-a76"
    assert "sdot" in instructions_of(lab, target, "aarch64-linux-gnu-objdump")


@pytest.mark.parametrize(
    ("cpu", "register", "rows", "terms", "columns"),
    [
        ("cascadelake", "zmm", 128, 384, 768),
        pytest.param("cascadelake", "zmm", "N", 384, 768, marks=pytest.mark.integration),
        ("haswell", "ymm", 1600, 256, 255),
        pytest.param("haswell", "ymm", 1600, 256, 239, marks=pytest.mark.integration),
    ],
    ids=["prefetched", "symbolic", "one column short of 256", "one column short of 240"],
)
def test_a_tile_of_sums_stays_in_registers(lab, cpu, register, rows, terms, columns):
    text = f"g (float[{rows},{terms}] x) => (float[?,?] y) {{ y = MatMul(x, w{terms}x{columns}) }}"
    lab.model("m", with_weights(text))
    code = instructions_of(lab, f"llvm -mcpu={cpu}")
    assert "vfmadd" in code
    assert len(re.findall(rf"vfmadd.*\n.*vmov.ps %{register}\d+,.*\(", code)) < 3


@pytest.mark.integration
@pytest.mark.parametrize(
    "model",
    [
        """g (float[1,24,90,70] x) => (float[?,?,?,?] y)
            { r = Conv(x, w24x24x1x1) y = Conv<group=24, pads=[1,1,1,1]>(r, w24x1x3x3) }""",
        """g (float[1,8,33,20,24] x) => (float[?,?,?,?,?] y)
            { r = Conv(x, w8x8x1x1x1) y = Conv<pads=[1,1,1,1,1,1]>(r, w4x8x3x3x3) }""",
        quantized_network(channels=8, side=232),
    ],
    ids=["depthwise", "a volume", "int8"],
)
def test_threads_share_an_image_that_is_padded_in_bands(lab, model):
    lab.model("m", with_weights(model) if isinstance(model, str) else model)
    result = lab.run(levels="fast", target=["native"], threads=["2"])
    assert result.outcome == "pass", result.describe()
    assert WHOLE in result.notes


@pytest.mark.parametrize("prepare", ["bind", pytest.param(None, marks=pytest.mark.integration)])
def test_the_end_of_a_row_that_is_computed_in_place(lab, prepare):
    text = """g (float[2,2,19,N] x, float[2,1,1,N] mask) => (float[2,2,19,N] y)
        { e = Neg(mask) s = Add(x, e) y = Softmax(s) }"""
    check(lab, text, target=["native"], dim=["N=19"], prepare=prepare)


@pytest.mark.integration
def test_no_polynomial_waits_for_the_sign_of_a_symbolic_divisor(lab):
    """With a choice between the signs, TVM takes many minutes over these."""
    text = """g (float[2,8,h,40] x) => (float[?,?,?,?] y) { a = Sub(x, w8x1x1) b = Mul(a, w8x1x1)
        c = Add(b, w8x1x1) e = Erf(c) f = Mul(e, c) y = Sigmoid(f) }"""
    check(lab, text, target=["native"], dim=["h=5"], case_timeout=20)


@pytest.mark.integration
def test_a_symbolic_tile_with_one_row_left(lab):
    text = "g (float[b,n,40] x) => (float[?,?,?] y) { p = MatMul(x, w40x150) y = Relu(p) }"
    lab.model("m", with_weights(text))
    sizes = [f"b=2,n={rows}" for rows in range(1, 14)]
    results = lab.run_all(levels="fast", target=["native"], sizes=sizes)
    assert {each.outcome for each in results} == {"pass"}


@pytest.mark.integration
def test_a_symbolic_image_without_pixels(lab):
    text = """g (float[2,8,h,w] x) => (float[?,?,?,?] y, float[?,?,?,?] z)
        { a = Mul(x, w8x1x1) e = Exp(a) y = Tanh(e) z = Add(x, w8x1x1) }"""
    lab.model("m", with_weights(text))
    empty = np.zeros((2, 8, 3, 0), "float32")
    outputs = outputs_at(lab, "fast", [empty], dim=["h=3", "w=5"])
    assert [each.shape for each in outputs] == [empty.shape] * 2


@pytest.mark.integration
@pytest.mark.parametrize("classes", [5, 21])
def test_a_row_that_is_shorter_than_two_vectors_is_vectorized(lab, classes):
    check(lab, f"g (float[99,{classes}] x) => (float[?,?] y) {{ y = LogSoftmax(x) }}")
    assert re.search(r"vfmadd\d+ps", instructions_of(lab, "llvm -mcpu=cascadelake"))


@pytest.mark.parametrize(
    "options",
    [{"prepare": "bind"}, pytest.param({}, marks=pytest.mark.integration)],
    ids=["fixed", "symbolic batch"],
)
def test_a_long_attention_is_one_kernel(lab, options):
    result = check(lab, LONG_ATTENTION, target=["native"], dim=["B=2"], **options)
    assert result.build.kernels == 1
    assert result.unscheduled_share == 0


@pytest.mark.integration
@pytest.mark.parametrize(
    "text",
    [
        LONG_ATTENTION.replace("Softmax(m)", "Softmax<axis=2>(m)"),
        LONG_ATTENTION.replace("m = Add(s, mask)", "e = Exp(mask) m = Add(s, e)"),
        LONG_ATTENTION.replace("y) {", "y, float[?,?,?,?] p) {"),
    ],
    ids=["across rows", "a computed mask", "scores that are an output"],
)
def test_what_only_resembles_an_attention(lab, text):
    check(lab, text, target=["native"], dim=["B=1"], prepare="bind")


def test_a_reshaped_output_is_not_copied(lab):
    text = """g (float[1,8,h,w] x) => (float[?,?,?,?] y)
        { r = Relu(x) y = DepthToSpace<blocksize=2>(r) }"""
    assert WHOLE in check(lab, text, dim=["h=5", "w=3"]).notes


def test_an_output_never_shares_the_memory_of_an_input(lab):
    result = check(lab, "g (float[2,3,4] x) => (float[2,12] y) { y = Flatten(x) }")
    assert result.build.kernels == 1


@pytest.mark.parametrize("peak", [1, pytest.param(30, marks=pytest.mark.integration)])
def test_either_branch_is_right(lab, peak):
    x = np.random.default_rng(0).uniform(-peak, peak, (128, 128)).astype("float32")
    np.savez(lab.root / "models/m.inputs.npz", x=x, w=x.T / 100)
    assert "SinkIntoBranches" in check(lab, BRANCH_NOT_TAKEN).build.changed_by


@pytest.mark.integration
def test_a_value_that_both_branches_need_stays_before_them(lab):
    text = """g (float[4,8] x, bool c, bool d) => (float[4,8] y, float[4,8] z) {
        shared = Exp(x) own = Sin(x) later = Cos(x)
        y = If(c) <then_branch = a () => (float[4,8] p) { m = Mul(shared, own) p = Add(m, later) },
            else_branch = b () => (float[4,8] q) { n = Neg(shared)
                q = If(d) <then_branch = e () => (float[4,8] r) { t = Tanh(n) r = Abs(t) },
                    else_branch = f () => (float[4,8] s) { u = Relu(n) s = Add(u, x) }> }>
        z = Add(y, later) }"""
    for c, d in [(True, True), (False, True), (False, False)]:
        x = np.linspace(-2, 2, 32, dtype="float32").reshape(4, 8)
        np.savez(lab.root / "models/m.inputs.npz", x=x, c=c, d=d)
        check(lab, text)


@pytest.mark.integration
def test_weights_that_are_kept_as_inputs(lab):
    model = with_weights(
        """g (float[1,3,9,9] x) => (float[1,10] y) {
            c = Conv(x, w8x3x3x3, w8) f = Flatten(c) y = Gemm<transB=1>(f, w10x392, w10) }"""
    )
    onnx.save(model, lab.root / "models/m.onnx")
    (lab.root / "models/m.toml").write_text("importer = { keep_params_in_input = true }")
    result = lab.run(levels="fast", target=["native"])
    assert result.outcome == "pass", result.describe()
    assert WHOLE in result.notes


@pytest.mark.integration
@pytest.mark.parametrize(
    "text",
    [
        """g (float[1,8,h,w] x) => (float[?,?,?,?] y) <float[4] s = {1,1,2,2}>
            { r = Resize(x, "", s) y = Conv<pads=[1,1,1,1]>(r, w8x8x3x3) }""",
        """g (float[1,8,h,w] x) => (float[?,?,?,?] y)
            { r = Concat<axis=3>(x, x) y = Conv<pads=[1,1,1,1]>(r, w8x8x3x3) }""",
        """g (float[h,8] x, float[w,8] z) => (float[?,?] y) { a = Concat<axis=0>(x, x)
            b = Concat<axis=0>(z, z, z) t = Transpose(b) s = MatMul(a, t) y = MatMul(s, b) }""",
        """g (float[1,h,1,16] q, float[1,h,w,16] k) => (float[?,?,?,?] y)
            { t = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, t)
            p = Softmax(s) y = MatMul(p, k) }""",
        """g (float[2,8,h,w] x) => (float[?,?,?,?] y) {
            t = ConvTranspose<pads=[1,1,1,1], strides=[2,2]>(x, w8x3x4x4)
            s = Sigmoid(t) y = Mul(t, s) }""",
        """g (float[1,8,h,w] x, float[4,50] z) => (float[?,?,?,?] y, float[?,?] s)
            { p = MaxPool<kernel_shape=[2,3]>(x) y = Relu(p) s = Softmax(z) }""",
        "g (float[3,200,1] x, float[h,w] z) => (float[3,200,1] y, float[?,?] n) "
        "{ y = LayerNormalization<axis=1>(x, w200x1) n = Neg(z) }",
        "g (float[300,300] x, float[h,w] z) => (float y, float[?,?] n) "
        "{ y = ReduceMean<keepdims=0>(x) n = Neg(z) }",
    ],
    ids=[
        "after a Resize",
        "after a Concat",
        "products after a Concat",
        "a decoding step",
        "an activation of an enlarged image",
        "an activation of a pool beside a Softmax",
        "a last axis of one element",
        "a mean of everything",
    ],
)
def test_every_kernel_has_a_schedule(lab, text):
    assert WHOLE in check(lab, text, target=["native"], dim=["h=5", "w=37"]).notes


@pytest.mark.integration
@pytest.mark.parametrize(
    "text",
    [
        "g (float[50] x, float[1] z) => (float[?] y) { r = Relu(z) u = Unique(x) y = Add(u, r) }",
        """g (float[1,2,5,5] x) => (float[?] u, int64[?] i, int64[?] g, int64[?] c)
            { k = Conv(x, w2x2x1x1) r = Floor(k) u, i, g, c = Unique(r) }""",
        """g (int64[50] x, int64[7] z) => (int64[?] y)
            { u = Unique(x) v = Unique<sorted=0>(z) y = Concat<axis=0>(u, v) }""",
        "g (float x) => (float[?] y) { y = Unique(x) }",
    ],
    ids=["fused with an earlier operator", "four outputs after a Conv", "two sizes", "a scalar"],
)
def test_unique_among_other_operators(lab, text):
    assert "LowerUnique" in check(lab, text).build.changed_by
