"""CUDA graphs and dependent launches give the same results as plain launches, and are checked."""

import json
import sys

import pytest

from tests.helpers.awkward_models import LONG_SUMS, with_weights
from tests.helpers.gpu import rewriting_nvcc
from tests.helpers.projects import cli_process
from tests.helpers.tools import needs_nvcc

pytestmark = [needs_nvcc, pytest.mark.integration]
GPU = {"device": ["emulated-cuda"]}
CHAIN = """g (float[8,16] x) => (float[8,16] y)
    { a = MatMul(x, w16x16_a) b = MatMul(a, w16x16_b) y = MatMul(b, w16x16_c) }"""
# A sort needs a workspace.
AROUND_A_SORT = """g (float[8,16] x) => (float[8,16] y) <int64[1] k = {16}> {
    a = MatMul(x, w16x16_a) b = MatMul(a, w16x16_b) s, i = TopK(b, k)
    c = MatMul(s, w16x16_c) y = MatMul(c, w16x16_d) }"""
BRANCH = """g (float[8,16] x, bool c) => (float[8,16] y) {
    a = MatMul(x, w16x16_a) b = MatMul(a, w16x16_b)
    d = If(c) <then_branch = t () => (float[8,16] p) { p = Relu(b) },
               else_branch = e () => (float[8,16] q) { q = Neg(b) }>
    f = MatMul(d, w16x16_c) y = MatMul(f, w16x16_d) }"""
KEEPING = """
import numpy as np, sys, tvm
gpu = tvm.cuda()
main = tvm.relax.VirtualMachine(tvm.runtime.load_module(sys.argv[1]), gpu)["main"]
results = [main(tvm.runtime.tensor(np.full((8, 16), n, "float32"), gpu)) for n in (1, 2, 4)]
first, second, third = (each.numpy() for each in results)
assert first.any() and (2 * first == second).all() and (4 * first == third).all()
"""


def test_a_replay_that_does_nothing_fails_even_with_one_input_set(project, monkeypatch):
    project.model("m", with_weights(CHAIN))
    project.settings("input-sets = 1")
    monkeypatch.setenv("TVM_HARNESS_EMULATOR_FAULT", "idle-graphs")
    done = project.cli_process(
        "triage", "m", "--device=emulated-cuda", "--opt-level=fast", "--json"
    )
    found = json.loads(done.stdout)
    assert (found["outcome"], found["fault"]) == ("wrong-values", "cuda-graph")
    assert project.cli_process("emulate", sys.executable, found["reproducer"]).returncode == 1


def test_a_replay_leaves_earlier_results_alone(lab):
    lab.model("m", with_weights(CHAIN))
    built = lab.observed(levels="fast", **GPU).build
    assert (built.info.has_graphs, built.info.kernels) == (True, 3)
    done = cli_process(lab.root, "emulate", sys.executable, "-c", KEEPING, built.library)
    assert done.returncode == 0, done.stderr


def test_a_graph_is_replayed_over_rpc(lab):
    lab.model("m", with_weights(CHAIN))
    assert lab.run(levels="fast", device=["emulated-cuda-loopback"]).outcome == "pass"


def test_a_kernel_with_a_workspace_stays_outside_the_graphs(lab):
    lab.model("m", with_weights(AROUND_A_SORT))
    built = lab.observed(levels="fast", **GPU)
    assert built.failure is None
    script = "import sys, tvm; print(tvm.runtime.load_module(sys.argv[1])['as_text']())"
    code = cli_process(
        lab.root, "emulate", sys.executable, "-c", script, built.build.library
    ).stdout
    graphs = [part for part in code.split("\n@") if part.startswith("main_cuda_graph_capture")]
    assert len(graphs) == 2
    assert not any("topk" in part for part in graphs)


@pytest.mark.parametrize("text", [BRANCH, CHAIN.replace("8,16", "N,16")], ids=["if", "symbolic"])
def test_a_model_that_a_graph_cannot_hold_gets_none_and_says_so(lab, text):
    lab.model("m", with_weights(text))
    result = lab.run(levels="fast", **GPU)
    assert result.outcome == "pass", result.describe()
    assert any("it replays no CUDA graph" in note for note in result.notes)


@pytest.mark.parametrize(
    ("script", "what"),
    [
        ("s/griddepcontrol.wait;//", "may start before the previous kernel ends"),
        ("s/cp.async.wait_group 2;/cp.async.wait_group 3;/", "before the wait for an asynchronous"),
    ],
    ids=["launch", "copy"],
)
def test_a_missing_wait_is_a_race(lab, monkeypatch, script, what):
    lab.model("m", with_weights(LONG_SUMS))
    options = rewriting_nvcc(lab, monkeypatch, script)
    result = lab.run(levels="fast", target=["cuda -arch=sm_90"], **options)
    assert what in "".join([*result.warnings, result.describe()])
