"""Failures that show only in a library, under a memory limit, or with several threads."""

import pytest

from tests.helpers.triages import reproduce, triage

THREADED = """
import tvm
from tvm import relax, tirx

def outer_loops(module):
    module = relax.transform.LegalizeOps()(module)
    for name, function in list(module.functions_items()):
        if isinstance(function, tirx.PrimFunc):
            text = function.script().replace("in range(", "in T.parallel(", 1)
            module[name] = tvm.script.from_source(text).with_attrs(dict(function.attrs))
    return module
"""


def with_threads(lab):
    lab.write("mine.py", THREADED)
    lab.settings('pipelines.threaded = "mine:outer_loops"')


@pytest.mark.integration
def test_a_library_that_cannot_be_loaded(lab):
    lab.misjudged("empty_adapter")
    found = triage(lab, "0")
    assert found.culprit == "load_module"
    assert reproduce(found).returncode == 1


@pytest.mark.slow
def test_the_reproducer_has_the_same_memory_limit(lab):
    lab.misjudged("tiled_grid")
    found = triage(lab, "1", budget=0.01, memory_limit="560M")
    assert found.outcome == "crash"
    assert "Out of memory" in (done := reproduce(found)).stderr
    assert done.returncode == 1


@pytest.mark.slow
def test_a_race_is_nondeterministic_and_the_users_step_is_blamed(lab):
    lab.misjudged("total")
    with_threads(lab)
    found = triage(lab, "threaded")
    assert found.outcome == "nondeterministic"
    assert found.guilty_pass == "mine:outer_loops"


def test_a_correct_parallel_build_passes_with_several_threads(lab):
    lab.model("m", "g (float[64] x) => (float[64] y) { y = Abs(x) }")
    with_threads(lab)
    result = lab.run(levels="threaded")
    assert result.outcome == "pass"
    assert result.threads > 1


def test_a_serial_build_is_not_run_with_threads(lab):
    lab.model("m")
    assert lab.run(target=['{"kind": "llvm", "opt-level": 0}']).threads is None


def test_triage_replaces_no_file_of_the_users(project):
    project.shipped("matmul_of_row_sum")
    mine = project.write("bug/report.md", "mine")
    assert project.cli("triage", "matmul_of_row_sum", "--out=bug").returncode == 2
    assert mine.read_text() == "mine"


@pytest.mark.slow
def test_the_threads_that_are_asked_for_really_run_on_a_board(lab):
    """Only kernels that run in parallel can race."""
    lab.misjudged("total")
    with_threads(lab)
    result = lab.run(levels="threaded", device=["loopback"], threads=["2"])
    assert result.outcome == "nondeterministic"
