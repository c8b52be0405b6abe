"""What triage gives TVM's maintainers: a line of TVM, a report and a short test."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.helpers.models import SIGMOID

PACKAGES = Path(find_spec("tvm").origin).parents[1]


def triage(project, *words):
    done = project.cli("triage", *words, "--json")
    assert done.returncode == 1, done.stderr
    return json.loads(done.stdout)


def lines_up_to(source):
    file, _, line = source.partition(":")
    return (PACKAGES / file).read_text().splitlines()[: int(line)]


@pytest.mark.integration
@pytest.mark.parametrize(
    ("name", "converter", "symptom"),
    [
        ("Elu-import-error", "class Elu(", "must have the same datatype"),
        ("ReduceL1-wrong-values", "class ReduceL1(", "wrong values"),
    ],
)
def test_the_test_is_short_stands_alone_and_fails(project, tmp_path, name, converter, symptom):
    found = triage(project, name, "--opt-level=0")
    test = Path(found["upstream_test"]).read_text()
    assert len(test.splitlines()) <= 60
    assert "tvm_harness" not in test
    (tmp_path / "test_alone.py").write_text(test)
    command = [sys.executable, "-m", "pytest", "test_alone.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert symptom in done.stdout

    classes = [line for line in lines_up_to(found["converter"]) if line.startswith("class ")]
    assert classes[-1].startswith(converter)
    report = Path(found["report"]).read_text()
    assert name.partition("-")[0] in report.partition("\n")[0]
    assert test.strip() in report
    assert found["source"] in report
    assert str(PACKAGES) not in report


def test_the_source_is_the_line_that_raised(project):
    found = triage(project, "Scatter-import-error", "--opt-level=0")
    assert "onnx_frontend.py" in found["source"]
    assert "raise " in lines_up_to(found["source"])[-1]


def test_no_test_is_offered_for_a_fault_that_is_not_tvms(project):
    project.model("m", SIGMOID)
    project.settings(own="wrong_value")
    found = triage(project, "m", "--opt-level=own")
    assert found.get("upstream_test") is None
    assert not Path(found["folder"], "test_upstream.py").exists()
