"""Each fault is planted in a real build, and must be caught and named."""

import numpy as np
import onnx
import psutil
import pytest

from support import is_alive, parse, wait_until
from tvm_harness.workers.log import Log


def convolution():
    model = parse("g (float[1,8,8,8] x) => (float[1,8,6,6] y) { y = Conv(x, w) }")
    weights = np.random.default_rng(0).standard_normal((8, 8, 3, 3), dtype=np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return model


@pytest.mark.parametrize(
    ("function", "outcome", "words"),
    [
        ("wrong_value", "wrong-values", "elements differ; the worst, at ["),
        ("wrong_shape", "wrong-shape", "shape [1,1,8,6,6], and should be [1,8,6,6]"),
        ("wrong_dtype", "wrong-dtype", "dtype float64, and should be float32"),
        ("half_weights", "wrong-values", "and its allowance is"),
    ],
)
def test_wrong_answers(lab, function, outcome, words):
    lab.model("conv", convolution())
    lab.settings(bad=function)
    good, bad = lab.run_all(levels="0,bad")
    assert (good.outcome, bad.outcome) == ("pass", outcome)
    assert words in bad.failure.message


def test_a_segfault_costs_one_case_and_keeps_the_log(lab):
    lab.model("relu")
    lab.settings(bad="segfault")
    crashed, after = lab.run_all(levels="bad,0")
    assert (crashed.outcome, after.outcome) == ("crash", "pass")
    assert crashed.failure.signature == "passes | Doomed | SIGSEGV"
    assert "last words" in lab.logs[crashed.id]


def test_tvms_own_segfault(lab):
    lab.shipped("conv_batch_norm")
    lab.settings()
    result = lab.run(levels="3-no-FoldConstant")
    assert (result.outcome, result.failure.pass_name) == ("crash", "ConvertLayout")


def test_a_hang_is_stopped_with_all_that_it_started(lab):
    lab.model("relu")
    lab.settings(bad="hang")
    result = lab.run(levels="bad", case_timeout=2)
    assert (result.outcome, result.failure.stage) == ("timeout", "passes")
    assert result.failure.pass_name == "Endless"
    assert "planted.py" in lab.logs[result.id]
    for pid in map(int, (lab.root / "hanging").read_text().split()):
        wait_until(lambda pid=pid: not psutil.pid_exists(pid) or not is_alive(psutil.Process(pid)))


def test_running_out_of_memory(lab):
    lab.model("relu")
    lab.settings(bad="hog")
    result, after = lab.run_all(levels="bad,0", memory_limit="700M")
    assert (result.outcome, result.failure.pass_name, after.outcome) == ("crash", "Greedy", "pass")
    assert "700.0 MiB" in result.failure.message


def test_a_dead_fork_server_is_started_again(lab):
    lab.model("relu")
    session, cases = lab.open()
    with Log() as log, session.tvm.worker(log, session.config.limits) as worker:
        forking = psutil.Process(worker.pid).parent()
    forking.kill()
    wait_until(lambda: not is_alive(forking))
    assert lab.results_of(session, cases)[0].outcome == "pass"
