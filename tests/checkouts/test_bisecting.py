"""`git bisect run` finds the commit at fault, past one that cannot be imported."""

import json
import sys

import pytest

from tests.helpers.checkouts import converting

pytestmark = pytest.mark.integration
MODEL = "g (float[32,16] x) => (float[32,16] y) { a = Relu(x) y = Erf(a) }"
SLOW = "relax.op.max(relax.op.erf(relax.op.broadcast_to(inputs[0], [1024, 32, 16])), axis=0)"


def history(checkout, fault):
    """git starts in the middle, at a commit that does not import."""
    checkout.append("raise ImportError('work in progress')", "__init__.py")
    checkout.commit("start something")
    checkout.commit("continue it")
    checkout.replace("raise ImportError('work in progress')", "", "__init__.py")
    checkout.commit("finish it")
    checkout.append(fault)
    guilty = checkout.commit("the fault")
    checkout.commit("something else")
    return guilty


def bisect(checkout, folder, *command):
    checkout.git("bisect", "start", "HEAD", checkout.first)
    try:
        checkout.git("bisect", "run", "env", f"--chdir={folder}", *command)
        assert "git bisect skip" in checkout.git("bisect", "log")
        return checkout.git("rev-parse", "refs/bisect/bad")
    finally:
        checkout.git("bisect", "reset")


@pytest.mark.slow
def test_a_wrong_answer_with_the_reproducer(project, checkout):
    project.model("m", MODEL)
    guilty = history(checkout, converting("Erf", "y + y"))
    found = json.loads(
        project.cli("triage", "m", "--opt-level=0", checkout.option, "--json").stdout
    )
    path = f"PYTHONPATH={checkout.package.parent}"
    assert bisect(checkout, found["folder"], path, sys.executable, "repro.py") == guilty


@pytest.mark.slow
def test_a_slowdown_with_upgrade(project, checkout):
    project.model("m", MODEL)
    project.settings("latency.threshold = 1.5\ninput-sets = 1")
    guilty = history(checkout, converting("Erf", SLOW))
    sides = (f"--from={sys.executable}", f"--to={checkout.root}")
    command = ("tvm-harness", "upgrade", "m", *sides, "--opt-level=0", "--bisect")
    assert bisect(checkout, project.root, *command) == guilty
