"""The export is what one deploys: on this CPU, on a GPU and on a board."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.assess.test_assess import run_script
from tests.helpers.exports import build_example, export, run_python
from tests.helpers.models import DATA, HEADER, PRODUCT, ROOT, SIGMOID
from tests.helpers.projects import cli, cli_process
from tests.helpers.tools import needs_arm_tools, needs_nvcc
from tvm_harness.assess import deployment
from tvm_harness.wire import tensors

AGREES = "The library gives the stored outputs.\n"
PAGE = (ROOT / "docs/deploying.md").read_text()
SQUARED = """g (float[4,3] t, int64[2] i) => (float[2,3] y) { s = Mul(i, i) y = Gather(t, s) }"""


def commands_under(heading):
    section = PAGE.split(f"## {heading}\n")[1].split("\n## ")[0]
    return "".join(re.findall(r"(?s)```sh\n(.*?)```", section))


def run_page(folder, *headings):
    script = "".join(map(commands_under, headings))
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_it_holds_the_very_library_that_was_checked(lab):
    model = lab.model("m", SIGMOID)
    folder, found = export(lab.root, model)
    checked = lab.observed(levels="fast", target=["native"]).build.library
    assert Path(found["library"]).name == "m.so"
    assert (folder / "m.so").read_bytes() == checked.read_bytes()
    assert found["checked_loaders"] == ["Python", "C++"]
    assert [level["opt_level"] for level in found["levels"]] == ["fast"]


@pytest.mark.parametrize(
    ("file", "right", "wrong"),
    [
        ("loader.py", "tvm.runtime.tensor(array,", "tvm.runtime.tensor(-array,"),
        ("description.json", '"float32"', '"float64"'),
    ],
)
def test_a_loader_that_gives_other_outputs_is_noticed(tmp_path, monkeypatch, file, right, wrong):
    def gather_with_a_fault(*arguments):
        deployment.gather_deployment(*arguments)
        path = arguments[-1] / file
        text = path.read_text()
        path.unlink()
        path.write_text(text.replace(right, wrong))

    monkeypatch.setattr("tvm_harness.assess.export.gather_deployment", gather_with_a_fault)
    (tmp_path / "m.onnxtxt").write_text(HEADER + SIGMOID)
    done = cli(tmp_path, "assess", "m.onnxtxt", "--no-timing", "--opt-level=0", "--out=out")
    assert done.returncode == 3
    assert "not through its Python loader" in done.stderr
    assert not (tmp_path / "out/m.so").exists()


def test_a_model_that_has_the_name_of_a_python_module(tmp_path):
    (tmp_path / "loader.onnxtxt").write_text(HEADER + SIGMOID)
    folder, _ = export(tmp_path, tmp_path / "loader.onnxtxt", "--opt-level=0")
    assert run_python(folder, "loader.load()").returncode == 0


def test_an_index_that_nothing_checks_is_a_limit(tmp_path):
    (tmp_path / "m.toml").write_text("inputs.i.range = [0, 1]")
    (limit,) = export(tmp_path, SQUARED, "--opt-level=2")[1]["limits"]
    assert limit.startswith("nothing checks the indices of Gather 'y'")


@pytest.mark.integration
def test_a_build_that_calls_python_says_so(tmp_path):
    folder, found = export(tmp_path, "g (float[6] x) => (int64[1,?] y) { y = NonZero(x) }")
    assert found["checked_loaders"] == ["Python"]
    assert "it needs all of TVM's Python package" in found["limits"][0]
    assert "which this runtime of TVM lacks" in run_python(folder, "loader.load()").stderr


@pytest.mark.integration
def test_the_script_writes_the_library_only_if_it_is_right(tmp_path):
    folder, _ = export(tmp_path, SIGMOID, "--opt-level=2")
    checked = (folder / "m.so").read_bytes()
    (folder / "m.so").unlink()
    assert run_script(folder / "build.py").returncode == 0
    assert (folder / "m.so").read_bytes() == checked
    script = (folder / "build.py").read_text()
    (folder / "m.onnx").write_bytes(
        (folder / "m.onnx").read_bytes().replace(b"Sigmoid", b"Softmax")
    )
    assert run_script(folder / "build.py").returncode == 1, script
    assert (folder / "m.so").read_bytes() == checked


@pytest.mark.needs("cmake")
def test_the_commands_of_the_page_on_deploying(tmp_path):
    shutil.copy(DATA / "transformers/distilbert.onnx", tmp_path / "model.onnx")
    (tmp_path / "pyproject.toml").write_text("[tool.tvm-harness]\nlatency.budget = 0.1")
    (tmp_path / "classify.py").write_text(re.search(r"(?s)```python\n(.*?)```", PAGE)[1])
    printed = run_page(tmp_path, "Export", "From Python", "From C++")
    assert "(1, 2)\n" in printed
    assert printed.endswith(AGREES)

    outputs = tmp_path / "export/example_outputs.tensors"
    tensors.write(outputs, [each + np.float32(0.01) for each in tensors.read(outputs)])
    wrong = subprocess.run([tmp_path / "export/build/example"], capture_output=True, check=False)
    assert (wrong.returncode, wrong.stderr) == (
        1,
        b"error: output 'logits' differs from the stored one\n",
    )


@needs_arm_tools
@pytest.mark.needs("cmake")
def test_the_commands_of_the_page_for_a_board(tmp_path):
    shutil.copy(DATA / "transformers/distilbert.onnx", tmp_path / "model.onnx")
    printed = run_page(tmp_path, "For a board")
    assert "(checked from C++)" in printed
    assert printed.endswith(AGREES)
    refused = run_python(tmp_path / "board", "loader.load()")
    assert "the library is for aarch64, and this machine is" in refused.stderr


@needs_arm_tools
@pytest.mark.slow
def test_the_script_builds_for_a_board_without_checking(tmp_path):
    folder, _ = export(tmp_path, SIGMOID, "--device=qemu-aarch64", "--opt-level=2")
    checked = (folder / "m.so").read_bytes()
    assert "first remove that file" in run_script(folder / "build.py").stdout
    (folder / "m.so").unlink()
    assert run_script(folder / "build.py").returncode == 125
    assert (folder / "m.so").read_bytes() == checked


@needs_nvcc
@pytest.mark.needs("cmake")
def test_on_the_emulated_gpu(tmp_path):
    folder, found = export(tmp_path, PRODUCT, "--device=emulated-cuda")
    assert found["checked_loaders"] == ["Python", "C++"]
    example = build_example(folder)
    assert cli_process(tmp_path, "emulate", example).stdout == AGREES
    assert "needs cuda device 0, and there is none" in run_python(folder, "loader.load()").stderr

    description = json.loads((folder / "description.json").read_text())
    description["hardware"]["compute_capability"] = [9, 0]
    (folder / "description.json").write_text(json.dumps(description))
    load = f"import runpy; runpy.run_path({str(folder / 'loader.py')!r})['load']()"
    for command in ([example], [sys.executable, "-c", load]):
        refusal = cli_process(tmp_path, "emulate", *command).stderr
        assert "the library is for compute capability 9.0, and this GPU has 8.0" in refusal


@pytest.mark.integration
def test_the_loaders_of_a_remote_device_are_not_called_checked(tmp_path):
    _, found = export(tmp_path, SIGMOID, "--device=loopback", "--opt-level=0")
    assert found["checked_loaders"] == []
    assert found["limits"][0].startswith("its loaders were not run")
