"""When a build is reused, and when it is not."""

import numpy as np
import onnx
import pytest

from tests.helpers.models import PRODUCT, parse


def test_builds_are_reused_and_verdicts_are_not(lab):
    lab.model("m", "g (float[170] x) => (float[170] y) { y = Exp(x) }")
    first, second = lab.run(), lab.run()
    assert not first.build.cached
    assert second.build.cached
    assert second.outcome == "pass"
    assert second.build.compile_seconds == first.build.compile_seconds
    lab.write("models/m.toml", "outputs.y.tolerance = 0\ninputs.x.range = [-80, 80]")
    strict = lab.run(input_seed=3)
    assert strict.build.cached
    assert strict.outcome == "wrong-values"
    assert not lab.run(no_cache=True).build.cached


def test_an_edited_pipeline_function_is_built_again(lab):
    lab.model("relu")
    lab.settings(own="wrong_value")
    assert lab.run(levels="own").outcome == "wrong-values"
    lab.write("factor", "1.0")
    assert lab.run(levels="own").outcome == "pass"


def test_another_tvm_does_not_share_builds(lab, old_python):
    lab.model("m", "g (float[19] x) => (float[19] y) { y = Neg(x) }")
    assert not lab.run().build.cached
    assert not lab.run(tvm_python=old_python).build.cached


@pytest.mark.integration
def test_a_model_is_imported_once_for_its_levels_and_suites(lab):
    model = parse('g (float[4] "x.1") => (float[100000,4] y) { y = Add("x.1", w) }')
    weights = np.random.default_rng(0).random((100_000, 4), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    lab.model("heavy", model)
    lab.settings(wrong="wrong_value", crashing="segfault", stuck="hang")
    session, cases = lab.open(levels="wrong,crashing,stuck,0", case_timeout=3)
    results = lab.results_of(session, cases)
    logs = dict(lab.logs)
    results += lab.results_of(session, cases[1::2], "shapes")
    assert [r.outcome for r in results] == [
        "wrong-values",
        "crash",
        "timeout",
        "pass",
        "crash",
        "pass",
    ]
    # The importer warns of the input's name each time that it runs.
    assert [r.id for r in results[:3] if "Renaming" in logs[r.id]] == ["heavy-llvm-wrong"]


@pytest.mark.parametrize("jobs", [1, 4])
def test_levels_that_come_to_the_same_program_are_compiled_once(lab, jobs):
    lab.write(
        "cc",
        f'#!/bin/sh\ncase "$*" in *-shared*) echo >> "{lab.root}/links";; esac\nexec g++ "$@"\n',
    ).chmod(0o755)
    lab.settings(f'devices.local.cross-compiler = "{lab.root}/cc"')
    lab.model("product", PRODUCT)
    results = lab.run_all(levels="0,1,2,3", jobs=jobs)
    assert [result.outcome for result in results] == ["pass"] * 4
    programs = {result.build.program for result in results}
    assert len(programs) == len((lab.root / "links").read_text()) == 2


def test_programs_that_differ_only_in_a_weight_are_not_the_same(lab):
    graph = "g (float[4] x) => (float[4] y) <float[4] w = {1, 2, 3, LAST}> { y = Add(x, w) }"
    for name, last in (("a", "4"), ("b", "4.000001")):
        lab.model(name, graph.replace("LAST", last))
    a, b = lab.run_all()
    assert a.build.program != b.build.program


@pytest.mark.parametrize("level", ["0", "2"])
def test_a_model_with_several_symbolic_sizes_always_has_the_same_program_hash(lab, level):
    """TVM orders the statements that compute these sizes by memory address."""
    lab.shipped("dyn_resize")
    builds = [lab.run(levels=level, no_cache=True, compile_only=True).build for _ in range(6)]
    assert len({build.program for build in builds}) == 1


@pytest.mark.integration
def test_a_tvm_that_is_patched_at_start_up_does_not_get_the_cached_build(project, monkeypatch):
    project.model("m")
    assert project.cli_process("check", "m", "--opt-level=0").returncode == 0
    patch = "import tvm.relax.transform as t\nt.LegalizeOps = lambda: 1 / 0\n"
    project.write(
        "site/sitecustomize.py",
        f"import sys\nif 'in_tvm' in sys.orig_argv[1]:\n    exec({patch!r})",
    )
    monkeypatch.setenv("PYTHONPATH", str(project.root / "site"))
    assert project.cli_process("check", "m", "--opt-level=0").returncode == 1
