"""A checkout of TVM is recorded by its commit, and its changes are not blamed on a model."""

import json
import sys

import pytest

from tests.helpers.checkouts import converting
from tests.helpers.models import SIGMOID
from tvm_harness.workers.compiler.checkout import checkout_of

pytestmark = pytest.mark.integration


def test_each_state_of_a_checkout_has_its_own_name(checkout):
    states = [checkout_of(checkout.package).state]
    for edit in ("one = 1", "two = 2"):
        checkout.append(edit)
        states.append(checkout_of(checkout.package).state)
    assert states[0] == checkout.first
    assert len(set(states)) == 3
    assert all(state.startswith(f"{checkout.first}-dirty-") for state in states[1:])
    commit = checkout.commit("edits")
    assert checkout_of(checkout.package).state == commit
    assert checkout_of(checkout.package).includes(checkout.first)


def test_a_run_and_its_reports_name_the_commit(project, checkout, monkeypatch):
    project.model("m")
    checkout.append("edited = True")
    monkeypatch.setenv("PYTHONPATH", str(checkout.package.parent))
    assert project.cli_process("check", "m", "--opt-level=0").returncode == 0
    assert project.last_run().versions["tvm-commit"].startswith(f"{checkout.first}-dirty-")
    for form in ("terminal", "markdown", "html", "json"):
        assert checkout.first[:12] in project.cli("report", f"--format={form}").stdout, form


def test_a_broken_checkout_is_unsafe_and_triage_points_to_its_line(project, checkout):
    project.model("m", SIGMOID)
    checkout.append(converting("Sigmoid", "attr['no such key']"))
    how = (f"--from={sys.executable}", f"--to={checkout.root}", "--opt-level=0", "--json")
    found = json.loads(project.cli("upgrade", *how).stdout)
    assert found["verdict"] == "unsafe"
    done = project.cli("triage", "m", "--opt-level=0", checkout.option, "--json")
    file, _, line = json.loads(done.stdout)["source"].partition(":")
    lines = (checkout.package.parent / file).read_text().splitlines()
    assert "no such key" in lines[int(line) - 1]


@pytest.mark.parametrize("name", ["_construct_nodes", "_get_convert_map"])
def test_a_private_part_that_is_gone_is_named(project, checkout, name):
    project.model("m")
    checkout.replace(name, "_renamed")
    done = project.cli("check", "m", "--opt-level=0", checkout.option)
    assert done.returncode == 3
    assert f"{name}, which is gone in this TVM" in done.stderr
