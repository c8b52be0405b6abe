"""Each operator of a `fast` build gives what it gives at level 2, whatever it is fused with."""

import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest

from tests.helpers.arithmetic import Graphs
from tests.helpers.exact_layers import KINDS, Layers
from tests.helpers.models import DATA, ROUNDING
from tests.helpers.tools import needs_arm_tools
from tvm_harness.steps.execute import on_device
from tvm_harness.steps.observe import observe
from tvm_harness.triage.workarounds import work_around
from tvm_harness.tune.tuning import tune
from tvm_harness.tune.tuning_run import Budget

# TVM's ConvertLayout cannot convert some of the generated operators.
FAST = "fast-no-ConvertLayout"
# At level 2, Unique calls numpy, which a board does not have.
WITHOUT_PYTHON = [kind for kind in KINDS if kind != "unique"]
ALGEBRA = """g (float[64] x, int32[64] i) => (float[64] rounded, float[64] kept, float[64] squares,
        float[64] infinite, int32[64] hash)
        <float c = {12582912}, float zero = {0}, int32 k = {100003}, int32 m = {1000}> {
    a = Add(x, c) rounded = Sub(a, c)
    p = Greater(x, zero) n = Not(p) kept = Where(n, zero, x)
    minus = Neg(x) u = Mul(x, x) v = Mul(x, minus) squares = Add(u, v)
    s = Sub(x, x) infinite = Div(c, s)
    h = Mul(i, k) hash = Mod(h, m) }"""
X = np.tile(np.float32([0.3, 1.7, -2.2, 9.9]), 16)
WHOLE_NUMBERS = np.tile(np.int32([7, 2000, 25000, 30521]), 16)
UNALIGNED = """
import sys, numpy as np, tvm, tvm.relax
machine = tvm.relax.VirtualMachine(tvm.runtime.load_module(sys.argv[1]), tvm.cpu())
memory = np.ones(64 * 64 + 32, "float32")
start = (4 - memory.ctypes.data) % 64 // 4
x = memory[start : start + 64 * 64].reshape(64, 64)
print(np.from_dlpack(machine["main"](x, x))[0, 0])
"""


def outputs_at(lab, level, inputs, **options):
    session, (case,) = lab.open(levels=level, **{"target": ["native"]} | options)
    with session.log_for(case) as log:
        seen = observe(session, case, log, only_build=True)
        assert seen.failure is None, seen.failure.message

        def run(lease):
            lease.load("model", seen.build.library)
            return lease.execute("model", inputs, len(seen.model.criteria.names)).outputs

        return on_device(session, case, log, run)


def assert_like_level_two(lab, seed, count, **options):
    graphs = Graphs(seed)
    for _ in range(count):
        graphs.add_graph()
    assert_same_outputs(lab, graphs, FAST, **options)


def assert_same_outputs(lab, graphs, level, only_ours=None, **options):
    lab.model("m", graphs.model())
    lab.settings("input-sets = 1")
    inputs = list(graphs.inputs.values())
    options["dim"] = [f"{name}={size}" for name, size in graphs.dims.items()]
    sides = [
        outputs_at(lab, level, inputs, **options, **only_ours or {}),
        outputs_at(lab, "2", inputs, **options),
    ]
    for ours, theirs, text in zip(*sides, graphs.texts, strict=True):
        np.testing.assert_array_equal(ours, theirs, text, strict=True)


def assert_layers_like_level_two(lab, seed, kinds, **options):
    layers = Layers(seed)
    for kind in kinds:
        layers.add_layer(kind)
    assert_same_outputs(lab, layers, "fast", **options)


@pytest.mark.integration
def test_a_generated_layer_of_each_kind(lab):
    assert_layers_like_level_two(lab, 0, [*KINDS, "quantized"])


@pytest.mark.slow
@pytest.mark.parametrize("target", ["native", "llvm"])
@pytest.mark.parametrize("kind", KINDS)
def test_generated_layers(lab, kind, target):
    assert_layers_like_level_two(lab, len(target), [kind] * 10, target=[target])


@needs_arm_tools
@pytest.mark.parametrize(
    ("cpu", "kinds"),
    [
        pytest.param("cortex-a76", ["quantized"] * 4, marks=pytest.mark.integration),
        pytest.param("cortex-a76", WITHOUT_PYTHON * 3, marks=pytest.mark.slow),
        pytest.param("cortex-a53", [*WITHOUT_PYTHON, *["quantized"] * 4], marks=pytest.mark.slow),
    ],
    ids=["dot products", "every kind", "without dot products"],
)
def test_generated_layers_on_aarch64(lab, cpu, kinds):
    target = f"llvm -mtriple=aarch64-linux-gnu -mcpu={cpu}"
    assert_layers_like_level_two(lab, 5, kinds, device=["qemu-aarch64"], target=[target])


@needs_arm_tools
@pytest.mark.slow
def test_unique_on_aarch64(lab):
    board = {"device": ["qemu-aarch64"], "target": ["native"]}
    assert_layers_like_level_two(lab, 5, ["unique"] * 6, only_ours=board)


@pytest.mark.slow
def test_generated_layers_under_the_previous_tvm(lab, old_python):
    assert_layers_like_level_two(lab, 7, [*KINDS] * 2, tvm_python=old_python)


@pytest.mark.integration
@pytest.mark.parametrize(
    "seed", [3, 9, *(pytest.param(n, marks=pytest.mark.slow) for n in range(10, 20))]
)
def test_generated_graphs_on_hostile_inputs(lab, seed):
    assert_like_level_two(lab, seed, 24, target=["llvm" if seed % 2 == 0 else "native"])


@needs_arm_tools
@pytest.mark.slow
def test_generated_graphs_on_aarch64(lab):
    assert_like_level_two(
        lab,
        1,
        30,
        device=["qemu-aarch64"],
        target=["llvm -mtriple=aarch64-linux-gnu -mcpu=cortex-a76"],
    )


@pytest.mark.slow
def test_generated_graphs_under_the_previous_tvm(lab, old_python):
    assert_like_level_two(lab, 2, 30, tvm_python=old_python)


def assert_no_algebra(lab, level, **options):
    x = np.where(np.arange(64) == 5, np.float32("nan"), X)
    rounded, kept, squares, infinite, hashed = outputs_at(lab, level, [x, WHOLE_NUMBERS], **options)
    np.testing.assert_array_equal(rounded[:4], [0, 2, -2, 10])
    assert kept[5] == 0
    np.testing.assert_array_equal(squares[:4], 0)
    np.testing.assert_array_equal(infinite[:4], np.inf)
    np.testing.assert_array_equal(hashed[:4], [21, 0, 704, 267])


def test_no_algebra_across_operators(lab):
    lab.model("m", ALGEBRA)
    assert_no_algebra(lab, "fast")


@pytest.mark.integration
def test_tuning_records_keep_the_operators_apart_too(lab):
    lab.model("m", ALGEBRA)
    lab.settings("latency.budget = 0.05")
    session, (case,) = lab.open(levels="tuned", target=["native"], jobs=2)
    assert tune(session, case, Budget(1), "guided", lambda _: None, work_around).search == "guided"
    assert all(lab.run(levels="tuned", target=["native"]).build.tuned.values())
    assert_no_algebra(lab, "tuned")


@pytest.mark.skipif(not version("apache-tvm").startswith("0.27"), reason="records of TVM 0.27")
def test_records_of_format_2_apply_and_keep_the_operators_apart(lab):
    lab.model("m", ROUNDING)
    records = str(DATA / "format-2/tuning-records")
    rounded, *_ = outputs_at(lab, "tuned", [X], target=["llvm"], tuning_db=records)
    np.testing.assert_array_equal(rounded[:4], [0, 2, -2, 10])


def chain(step, count):
    nodes = " ".join(step.format(x=f"x{n}", y=f"x{n + 1}") for n in range(count))
    return f"g (float[8,64] x0, float[8,64] k) => (float[8,64] x{count}) {{ {nodes} }}"


@pytest.mark.parametrize(
    "step",
    [
        "{y}e = Erf({x}) {y}g = Mul({x}, {y}e) {y}t = Tanh({y}g) {y} = Sigmoid({y}t)",
        "{y}q = Mul({x}, {x}) {y}s = Sub({y}q, {x}) {y}m = Mul({y}s, k) {y} = Add({x}, {y}m)",
        "{y}c = Less({x}, k) {y}n = Not({y}c) {y} = Where({y}n, {x}, x0)",
    ],
    ids=["nested activations", "a reused value", "nested conditions"],
)
def test_a_long_chain_compiles_to_code_in_proportion(lab, step):
    sizes = []
    for count in (6, 12):
        lab.model("m", chain(step, count))
        result = lab.run(levels="fast", target=["native"], compile_only=True, case_timeout=120)
        assert result.outcome == "compiled", result.describe()
        sizes.append(result.build.library_bytes)
    assert sizes[1] < 2.5 * sizes[0]


@pytest.mark.integration
def test_a_build_takes_an_array_of_any_alignment(lab):
    graph = (
        "g (float[64,64] x, float[64,64] w) => (float[64,64] y) { m = MatMul(x, w) y = Add(m, x) }"
    )
    lab.model("m", graph)
    library = lab.observed(levels="fast", target=["native"]).build.library
    assert (
        subprocess.check_output([sys.executable, "-c", UNALIGNED, library], text=True) == "65.0\n"
    )
