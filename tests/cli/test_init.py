"""`tvm-harness init`, also from a built wheel."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.helpers.models import DATA, ROOT
from tests.helpers.projects import cli, cli_process


def test_a_bare_project_has_only_its_own_cases(tmp_path):
    assert cli(tmp_path, "init", "--bare", ".").returncode == 0
    shutil.copy(DATA / "exports/lstm_legacy.onnx", tmp_path / "models")
    command = [sys.executable, "-m", "pytest", "suites/", "--nightly", "--collect-only", "-q"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    tests = [line for line in said.splitlines() if "::" in line and "hunt" not in line]
    assert 10 < len(tests) < 30
    assert all("lstm_legacy" in test for test in tests)


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "conftest.py").write_text("# mine\n")
    answer = cli(tmp_path, "init", ".")
    assert (tmp_path / "conftest.py").read_text() == "# mine\n"
    assert "Add to your conftest.py" in answer.stdout


@pytest.mark.integration
def test_the_wheel_starts_a_working_project(tmp_path, monkeypatch):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        tops = {name.split("/")[0] for name in wheel.namelist() if ".dist-info" not in name}
        wheel.extractall(tmp_path / "site")
    assert tops == {"tvm_harness"}
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    assert cli_process(tmp_path, "init", "my project").returncode == 0
    models = "--model=fsrcnn_small,matmul_of_row_sum"
    command = [sys.executable, "-m", "pytest", "suites/test_accuracy.py", models, "--opt-level=3"]
    run = subprocess.run(command, cwd=tmp_path / "my project", capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
    assert "2 xfailed" in run.stdout
