"""The folder that `assess` exports is what it checked, and replaces none of the user's files."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from tests.helpers.models import HEADER, SIGMOID

QUICK = "latency.budget = 0.05"
HOW = ("--opt-level=0", "--json")


def assess(project, *arguments):
    return json.loads(project.cli("assess", *arguments).stdout)


def exit_code_of(script):
    return subprocess.run([sys.executable, script], cwd="/", check=False).returncode


@pytest.mark.parametrize("name", ["build.py", "m.onnx", "m.toml"])
def test_a_file_of_the_users_is_not_replaced(project, name):
    project.model("m")
    mine = project.write(f"out/{name}", "mine")
    done = project.cli("assess", "m", "--out=out")
    assert done.returncode == 2
    assert f"{name}: it was not written by tvm-harness" in done.stderr
    assert [path.read_text() for path in mine.parent.iterdir()] == ["mine"]


def test_an_export_is_replaced_until_the_user_edits_it(project):
    project.settings(QUICK)
    project.model("m")
    assert [assess(project, "m", "--out=out", *HOW)["verdict"] for _ in "12"] == ["ready"] * 2
    project.write("out/build.py", "edited")
    assert "was changed since" in assess(project, "m", "--out=out", *HOW)["error"]


def test_two_models_of_one_name_get_a_folder_each_without_stale_files(project):
    project.settings(QUICK)
    one, other = (project.write(f"{name}/model.onnxtxt", HEADER + SIGMOID) for name in "ab")
    inputs = project.write("a/model.inputs.json", '{"x": [0, 0, 0, 1]}')
    first, second = (Path(assess(project, path, *HOW)["script"]).parent for path in (one, other))
    assert first != second
    assert (first / "model.inputs.npz").exists()
    inputs.unlink()
    assess(project, one, *HOW)
    assert not (first / "model.inputs.npz").exists()


def test_the_manifest_for_several_sizes_keeps_the_models_name_and_inputs(project):
    project.settings(QUICK)
    graph = "g (float[N,4] x, float[4] s) => (float[N,4] y) { y = Mul(x, s) }"
    model = project.write("c/net (1).onnxtxt", HEADER + graph)
    project.write("c/s.json", "[1, 2, 3, 4]")
    project.write(
        "c/net (1).toml", 'format = 2\nsizes = [{N = 1}, {N = 2}]\ninputs.s.file = "s.json"'
    )
    manifest = Path(assess(project, model, *HOW)["manifest"])
    for path in (model, manifest, manifest.with_name("s.json")):
        shutil.copy(path, project.root / "models")
    assert 'file = "s.json"' in manifest.read_text()
    assert project.pytest("suites", "--opt-level=0").parseoutcomes() == {"passed": 2}


@pytest.mark.integration
def test_a_pipeline_called_build_that_imports_a_sibling(project):
    project.model("m", SIGMOID)
    project.write("build.py", "from helper import pipeline")
    project.write("helper.py", "def pipeline(module):\n    return module\n")
    project.settings(f'{QUICK}\npipelines.shipped = "build:pipeline"')
    found = assess(project, "m", "--opt-level=shipped", "--json")
    assert exit_code_of(found["script"]) == 0
    changed = onnx.load(found["model"])
    changed.graph.node[0].op_type = "Tanh"
    onnx.save(changed, found["model"])
    assert exit_code_of(found["script"]) == 1


@pytest.mark.integration
def test_the_script_checks_top_k_indices(project):
    graph = """g (float16[8,64] x) => (float16[8,5] v, int64[8,5] i) <int64[1] k = {5}>
        { t = Tanh(x) v, i = TopK(t, k) }"""
    project.model("m", graph, '[[comparators]]\nkind = "top-k"\noutputs = ["v", "i"]\n')
    project.plant(x="y")
    script = Path(assess(project, "m", "--opt-level=planted", "--json")["script"])
    assert exit_code_of(script) == 0
    zeros = "relax.Tuple([relax.TupleGetItem(y, 0), R.zeros((8, 5), 'int64')])"
    script.with_name("faults.json").write_text(json.dumps({"x": zeros}))
    assert exit_code_of(script) == 1


@pytest.mark.integration
def test_the_script_knows_that_the_reference_is_wrong(project):
    project.settings(QUICK)
    project.misjudged("pool_same_dilated")
    assert exit_code_of(assess(project, "pool_same_dilated", *HOW)["script"]) == 0


@pytest.mark.parametrize("command", ["assess good --no-timing", "triage bad --budget=0.01"])
def test_hidden_and_private_files_are_left_out_and_the_others_are_listed(project, command):
    read = [".env", ".config/token", "key.pem", "vault/token", "link", "table.txt"]
    for name in set(read) - {"link"}:
        project.write(name, "public" if name == "table.txt" else "s3cret")
    (project.root / "link").symlink_to(".env")
    (project.root / "key.pem").chmod(0o600)
    (project.root / "vault").chmod(0o700)
    reading = f"for name in {read}:\n    (Path(__file__).parent / name).read_text()"
    importing = "from tvm.relax.frontend.onnx import from_onnx as load"
    project.write("mine.py", f"from pathlib import Path\n{reading}\n{importing}\n")
    project.settings('importer = "mine:load"')
    project.model("good")
    project.model("bad", "g (float[4] x) => (float[4] y) <float z = {0}> { y = Div(x, z) }")
    lines = project.cli(*command.split(), "--opt-level=0", "--out=out").stdout.splitlines()
    files = [path for path in (project.root / "out").rglob("*") if path.is_file()]
    assert [path for path in files if b"s3cret" in path.read_bytes()] == []
    assert any(line.split() == ["copied", "mine.py,", "table.txt"] for line in lines)
    assert any(".config/token, .env, key.pem, link, vault/token (hidden" in line for line in lines)


def test_an_edited_file_in_the_default_folder_is_kept(project):
    project.model("m")
    script = Path(assess(project, "m", "--no-timing", *HOW)["script"])
    script.write_text("edited")
    assert assess(project, "m", "--no-timing", *HOW)["verdict"] == "ready"
    assert script.read_text() == "edited"
