"""`tvm-harness hunt`, on TVM's real defects and on planted ones."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import onnx
import pytest

from tests.helpers.hunts import HUNT, hunt
from tests.helpers.models import HEADER, SIGMOID
from tests.helpers.processes import wait_until
from tests.helpers.projects import cli
from tests.helpers.tools import needs_nvcc
from tests.helpers.triages import run_reproducer
from tvm_harness.cli import main

GRAPHS = 28
PLANTED = ("hunt", "--seed=1", "--opt-level=picky", "product")
PRODUCT = "g (float[3,4] a, float[4,5] b) => (float[3,5] y) { m = MatMul(a, b) y = Relu(m) }"


def origins(found):
    return [(d["outcome"], d["guilty_pass"], d["operators"], d["graph"]) for d in found["defects"]]


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def reproduce(defect):
    return run_reproducer(defect["folder"]).returncode


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A hunt from no known defect, and its project."""
    folder = tmp_path_factory.mktemp("hunted")
    assert cli(folder, "init", "--bare", ".").returncode == 0
    shutil.rmtree(folder / "results")
    return folder, hunt(folder, *HUNT, f"--graphs={GRAPHS}", "--jobs=2", "--keep-graphs=graphs")


@pytest.mark.integration
def test_a_hunt_reports_small_distinct_defects_and_then_knows_them(first):
    folder, found = first
    defects, (details,) = found["defects"], found["hunts"]
    assert found["graphs"] == GRAPHS
    assert len(defects) > 1
    assert len({repr(origin[:3]) for origin in origins(found)}) == len(defects)
    for defect in defects:
        nodes = onnx.load(defect["reduced_model"]).graph.node
        assert sorted({node.op_type for node in nodes}) == defect["operators"]
        assert not defect["known"]
        assert len(nodes) <= 5
        report = Path(defect["folder"], "report.md").read_text()
        assert f"graph {defect['graph']} of tvm-harness hunt --seed=1" in report
    assert [reproduce(defect) for defect in defects[:3]] == [1] * len(defects[:3])

    graphs = [onnx.load(path).graph for path in folder.glob("graphs/*.onnx")]
    with_conv = sum(any(node.op_type == "Conv" for node in graph.node) for graph in graphs)
    assert details["operators"]["Conv"]["drawn"] == with_conv
    assert 0 < details["passes"]["ConvertLayout"] <= with_conv

    known = (folder / "results/defects.toml").read_bytes()
    shutil.rmtree(folder / "results/triage")
    again = hunt(folder, *HUNT, "--graphs=0")
    assert sorted(origins(again), key=repr) == sorted(origins(found), key=repr)
    assert all(d["known"] and Path(d["reproducer"]).exists() for d in again["defects"])
    assert (folder / "results/defects.toml").read_bytes() == known


@pytest.mark.slow
def test_an_interrupted_hunt_resumes_with_the_same_result_on_any_number_of_cores(first, project):
    folder, whole = first
    arguments = (*HUNT, f"--graphs={GRAPHS}", "--jobs=1", "--keep-graphs=graphs")
    process = project.start("tvm_harness", *arguments, output=subprocess.PIPE)
    wait_until(lambda: len(list(project.root.glob("graphs/*.onnx"))) > GRAPHS // 2, 300)
    process.send_signal(signal.SIGINT)
    said, _ = process.communicate(timeout=120)
    assert process.returncode == 130
    assert "It was interrupted" in said
    assert not (project.results / "defects.toml").exists()

    found = hunt(project.root, *arguments)
    assert GRAPHS // 2 <= found["hunts"][0]["resumed"] < GRAPHS
    assert origins(found) == origins(whole)
    assert files_in(project.root / "graphs") == files_in(folder / "graphs")
    assert files_in(project.results / "defects") == files_in(folder / "results/defects")
    assert not list(project.results.glob("runs/hunt-*"))


@pytest.mark.integration
def test_shards_share_the_graphs_between_them(first, project):
    for shard in ("1/2", "2/2"):
        options = ("--graphs=3", f"--shard={shard}", f"--results={shard[0]}", "--compile-only")
        found = hunt(project.root, *HUNT, *options, "--keep-graphs=graphs")
        assert found["graphs"] == 3 - int(shard[0])
        assert not any(counts["run"] for counts in found["hunts"][0]["operators"].values())
    generated = files_in(project.root / "graphs")
    assert len(generated) == 6
    assert generated.items() <= files_in(first[0] / "graphs").items()


@pytest.mark.integration
def test_a_fault_in_a_users_pass_is_new_then_known_then_fixed_then_new(project, monkeypatch):
    monkeypatch.setattr("tvm_harness.hunt.campaign.neighbours_each", lambda _: 3)
    project.model("product", PRODUCT)
    project.settings(picky=["planted:refusing_products", "DecomposeOpsForInference"])
    found = hunt(project.root, *PLANTED, "--graphs=6")
    (planted,) = (defect for defect in found["defects"] if defect["guilty_pass"] == "NoProducts")
    assert planted["operators"] == ["MatMul"]
    assert planted["nodes"] == 1
    assert reproduce(planted) == 1
    assert found["hunts"][0]["from_models"] > 0

    def state():
        now = hunt(project.root, *PLANTED, "--graphs=0", "--update-expectations")
        known = [defect["known"] for defect in now["defects"] if defect["name"] == planted["name"]]
        return known, now["hunts"][0]["mended"]

    path = project.results / "defects.toml"
    path.write_text(path.read_text().replace("[[defect]]", "# reported\n[[defect]]"))
    assert state() == ([True], [])
    mended = project.write("mended", "")
    assert state() == ([], [planted["name"]])
    mended.unlink()
    assert state() == ([False], [])
    assert state() == ([True], [])
    assert path.read_text().count("# reported\n[[defect]]") == len(found["defects"])


@pytest.mark.slow
def test_a_hang_is_diagnosed_after_the_time_limit_only_if_none_is_known(
    project, monkeypatch, capsys
):
    def briefly(seed):
        options = ("--opt-level=endless", "--time=0.5", "--case-timeout=2", "--jobs=1", "--json")
        code = main(["hunt", f"--seed={seed}", *options])
        return code, json.loads(capsys.readouterr().out)

    project.settings(endless=["planted:sleeping_pass", "LegalizeOps"])
    monkeypatch.setattr("tvm_harness.hunt.campaign._GRACE_SECONDS", 0)
    code, found = briefly(seed=1)
    (defect,) = found["defects"]
    assert defect["outcome"] == "timeout"
    assert defect["guilty_pass"] == "Endless"
    assert defect["nodes"] == 1
    assert code == 1
    assert reproduce(defect) == 1

    _, found = briefly(seed=4)  # TVM imports its first graph
    (warning,) = found["hunts"][0]["warnings"]
    assert "undiagnosed timeout" in warning
    assert [d["known"] for d in found["defects"] if d["outcome"] == "timeout"] == [True]
    assert onnx.load(warning.split()[-1]).graph.node


@pytest.mark.slow
def test_other_passes_are_tried_on_a_board(project, farm):
    where = f"--rpc-server={farm.server().address}"
    found = hunt(project.root, "hunt", "--seed=1", "--graphs=4", "--more-passes", where)
    (details,) = found["hunts"]
    assert details["place"] != "local-llvm"
    assert any(counts["run"] for counts in details["operators"].values())
    assert details["passes"]["CanonicalizeBindings"] + details["passes"]["TopologicalSort"] > 0


def test_a_board_that_is_gone_is_no_defect(project, farm):
    server = farm.server()
    server.signal(signal.SIGKILL)
    done = project.cli(*HUNT, "--graphs=2", f"--rpc-server={server.address}")
    assert done.returncode == 3
    assert server.address in done.stderr
    assert not (project.results / "defects.toml").exists()


@needs_nvcc
@pytest.mark.slow
def test_a_hunt_on_the_emulated_gpu(project):
    options = ("--seed=1", "--graphs=2", "--opt-level=2", "--device=emulated-cuda")
    (details,) = hunt(project.root, "hunt", *options)["hunts"]
    assert "cuda" in details["place"]
    assert any(counts["run"] for counts in details["operators"].values())


def test_a_hunt_reports_a_build_that_overwrites_its_input(project):
    """It reruns a known defect, whose graph has the one shape that this fault is written for."""
    project.settings(careless="overwrites_input")
    project.write("results/defects/careless.onnxtxt", HEADER + SIGMOID)
    project.write("results/defects/careless.inputs.json", '{"x": [1, 2, 3, 4]}')
    entry = """name = "careless"
        outcome = "wrong-values"
        fault = "pass"
        operators = ["Sigmoid"]
        nodes = 1
        target = "llvm"
        level = "careless"
        seed = 1
        graph = 0"""
    project.write("results/defects.toml", f"format = 2\n[[defect]]\n{entry}")
    (defect,) = hunt(project.root, "hunt", "--opt-level=careless", "--graphs=0")["defects"]
    assert "the build overwrote its input" in Path(defect["folder"], "report.md").read_text()


@pytest.mark.integration
def test_known_defects_get_only_a_share_of_the_time_and_are_still_known(
    first, project, monkeypatch
):
    folder, found = first
    hunt(
        folder, *HUNT, f"--graphs={GRAPHS}", "--update-expectations", f"--results={project.results}"
    )
    monkeypatch.setattr("tvm_harness.hunt.campaign._RERUN_SHARE", 0)
    again = hunt(project.root, *HUNT, f"--graphs={GRAPHS}", "--time=600")
    (details,) = again["hunts"]
    skipped = f"{len(found['defects'])} known defects could not be rerun in the time"
    assert skipped in [each["reason"] for each in details["unchecked"]]
    assert again["graphs"] == GRAPHS
    assert {d["name"] for d in found["defects"]}.isdisjoint(d["name"] for d in again["defects"])
    assert details["mended"] == []
