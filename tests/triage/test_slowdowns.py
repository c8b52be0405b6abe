"""Triage of a level that is slower than another. The planted slowdowns are severalfold."""

import itertools
import json
from collections import defaultdict
from pathlib import Path

import pytest

from tests.helpers.haystack import with_needles
from tests.helpers.models import PRODUCT
from tests.helpers.triages import run_reproducer

FUSE = ["FoldConstant", "DeadCodeElimination", "AnnotateTIROpPattern", "FuseOps", "FuseTIR"]
PLANTED = {
    "PadProduct": ("needle_product", ["slow_passes:pad_product", "LegalizeOps", *FUSE]),
    "RepeatErf": ("needle_erf", ["slow_passes:repeat_erf", "LegalizeOps", *FUSE]),
    "RepeatKernel": ("needle_softmax", ["LegalizeOps", *FUSE, "slow_passes:repeat_kernel"]),
}
SMALL = """g (float[32,16] x) => (float[32,16] y)
    { a = Relu(x) [needle] b = Erf(a) y = Softmax(b) }"""
WIDE = "latency.threshold = 0.5\ninput-sets = 1"


def triage(project, slow, fast, code):
    done = project.cli("triage", "m", f"--opt-level={slow}", f"--slower-than={fast}", "--json")
    assert done.returncode == code, done.stdout + done.stderr
    return json.loads(done.stdout)


@pytest.mark.integration
@pytest.mark.parametrize(
    "guilty",
    [pytest.param(name, marks=[] if name == "RepeatErf" else pytest.mark.slow) for name in PLANTED],
)
def test_a_slow_kernel_among_100_nodes(project, guilty):
    node, passes = PLANTED[guilty]
    project.model("m", with_needles())
    project.settings(WIDE, slow=passes)
    done = project.cli("bench", "m", "--opt-level=slow", "--target=llvm", "--budget=1", "--json")
    (build,) = json.loads(done.stdout)["builds"]
    assert node in build["layers"][0]["nodes"]

    found = triage(project, "slow", 2, code=1)
    assert found["outcome"] == "slower"
    assert found["guilty_pass"] == guilty
    assert node in found["layers"][0]["nodes"]
    assert found["nodes"] == 100
    assert len(found["reduced_nodes"]) <= 5
    assert any(node in label for label in found["reduced_nodes"])


@pytest.mark.slow
def test_the_reproducer_has_the_exit_codes_of_git_bisect(project):
    project.model("m", SMALL)
    project.settings(WIDE, slow=PLANTED["RepeatErf"][1])
    folder = Path(triage(project, "slow", 2, code=1)["folder"])
    assert "RepeatErf" in (folder / "report.md").read_text().partition("\n")[0]
    assert (done := run_reproducer(folder)).returncode == 1, done.stderr
    assert "times as long" in done.stdout
    (folder / "fixed").touch()
    assert run_reproducer(folder).returncode == 0
    passes = folder / "slow_passes.py"
    passes.write_text("def repeat_erf(module):\n    raise ValueError('another defect')")
    assert run_reproducer(folder).returncode == 125
    wrong = (project.root / "planted.py").read_text() + "\nrepeat_erf = wrong_value"
    passes.write_text(wrong)
    assert run_reproducer(folder).returncode == 125


def test_a_level_can_be_slow_for_lack_of_a_pass(project):
    project.model(
        "m", "g (float[64,256] a, float[256,64] b) => (float[64,64] y) { y = MatMul(a, b) }"
    )
    project.settings(WIDE)
    found = triage(project, "fast-no-ScheduleKernels", "fast", code=1)
    assert (found["fault"], found["guilty_pass"]) == ("missing-pass", "ScheduleKernels")


def test_a_level_that_is_not_slower(project):
    project.model("m", SMALL)
    project.settings(WIDE, slow=PLANTED["RepeatErf"][1])
    found = triage(project, 2, "slow", code=0)
    assert found["outcome"] == "pass"
    assert found["reproducer"] is None


def test_noise_is_undecided_and_not_a_pass(project, monkeypatch):
    # Each build wins every other pair, whichever of the two is timed first.
    patterns = itertools.cycle([(1e-3, 9e-3), (9e-3, 1e-3)])
    noise = defaultdict(lambda: itertools.cycle(next(patterns)))
    sample = "tvm_harness.timing.timers.Timer.sample"
    monkeypatch.setattr(sample, lambda timer, *_: [next(noise[timer])])
    project.model("m", SMALL)
    project.settings("latency = { budget = 1e-6, threshold = 0 }")
    assert triage(project, 0, 2, code=3)["outcome"] == "undecided"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--opt-level=wrong", "--slower-than=2"], "wrong-values"),
        (["--slower-than=2"], "two levels"),
        (["--opt-level=3", "--slower-than=fats"], "did you mean 'fast'"),
        (["--opt-level=3", "--slower-than=2", "--compile-only"], "needs timings"),
    ],
)
def test_what_cannot_be_compared_is_refused(project, words, cause):
    project.model("m", PRODUCT)
    project.settings(wrong="wrong_value")
    done = project.cli("triage", "m", *words)
    assert done.returncode == 2
    assert cause in done.stderr
