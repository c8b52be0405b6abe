"""pytest runs in a user's project."""

import os
import shlex
import shutil
import subprocess
import sys
import threading
import xml.etree.ElementTree as ET

import pytest

from tests.helpers.farm import HOST, free_port
from tests.helpers.models import NO_REFERENCE, RELU, parse


def test_an_unjudged_model_fails_until_it_is_accepted(project):
    project.model("good")
    project.model("custom", NO_REFERENCE)
    project.settings("opt-levels = [0]")

    def codes(*words):
        return project.pytest("suites/", *words).ret, project.cli("gate").returncode

    assert codes() == (1, 1)
    assert "custom-llvm-O0: no-reference" in project.cli("gate").stdout
    assert codes("--update-expectations") == codes() == (0, 0)
    assert project.cli("check", "*").returncode == 0
    project.model("custom", parse(RELU))
    assert codes() == (1, 1)
    assert "expected no-reference" in project.cli("gate").stdout


def test_what_no_case_uses_is_named(project):
    project.model("good")
    project.write("models/godo.inputs.json", "{}")
    project.write("models/family.toml", "source = { builder = 'b.py:f', each.n = [] }")
    entry = "models = ['deleted']\ntarget = 'llvm'\nlevels = [0]\ntvm = '0.27'\noutcome = 'crash'"
    project.write("results/expectations/accuracy.toml", f"format = 1\n[[expect]]\n{entry}")
    run = project.pytest("suites/", "--opt-level=0")
    run.assert_outcomes(failed=1, passed=1)
    lines = [
        "*not in the zoo: deleted",
        "*godo.inputs.json is not used*",
        "*family.toml: *`each.n` is empty*",
    ]
    run.stdout.fnmatch_lines(lines)
    (project.root / "more").mkdir()
    project.settings("models = ['models', 'mroe']")
    run = project.pytest("suites/")
    assert run.ret != 0
    run.stdout.fnmatch_lines(["*`models` names mroe, which is no folder; did you mean 'more'?"])


@pytest.mark.parametrize("name", ["com,ma", "-dash"])
def test_the_printed_commands_work_for_odd_names(project, name):
    project.model(name, "g (float[2] x) => (float[2] y) { y = Celu(x) }")
    project.pytest("suites/", "--opt-level=0")
    (first,) = project.last_run().cases
    assert project.pytest(*shlex.split(first.repeat)[1:]).parseoutcomes() == {"failed": 1}
    assert project.cli(*shlex.split(first.shrink)[1:]).returncode == 1


def test_collection_gives_the_matrix_and_loads_nothing_heavy(project):
    project.model("relu")
    project.write("models/far.toml", "source.url = 'http://127.0.0.1:9/never.onnx'")
    watch = "\nimport sys\ndef pytest_unconfigure():\n    print('LOADED', *sys.modules)\n"
    project.write("conftest.py", (project.root / "conftest.py").read_text() + watch)
    run = project.pytest_process(
        "suites/", "--collect-only", "-q", "--opt-level=0,3", "--opt-level=stock"
    )
    ids = [line.split("[")[1][:-1] for line in run.outlines if "::" in line]
    assert ids == [f"{m}-llvm-{level}" for m in ("far", "relu") for level in ("O0", "O3", "stock")]
    assert not {"tvm", "onnx", "onnxruntime", "scipy"} & set(run.outlines[-1].split())
    assert not project.results.exists()


@pytest.mark.integration
def test_a_failure_is_explained_accepted_and_watched(project):
    project.shipped("matmul_of_bias_sum")
    run = project.pytest("suites/", "-n2", "--junitxml=report.xml")
    run.assert_outcomes(passed=3, failed=1)
    run.stdout.fnmatch_lines(
        [
            "matmul_of_bias_sum *pass *pass =O0 *pass *COMPILE-ERROR",
            "matmul_of_bias_sum-llvm-O3: compile-error in ExpandMatmulOfSum (passes at O0, O1, O2)",
            "  relax.add: dimensions 3 and 2 are not broadcastable*",
            "  new failure",
            "  log     results/runs/*/matmul_of_bias_sum-llvm-O3.log",
            "  repeat  pytest suites/test_accuracy.py --model=matmul_of_bias_sum --opt-level=3",
            "  shrink  tvm-harness triage matmul_of_bias_sum --opt-level=3",
        ]
    )
    assert "Traceback" not in run.stdout.str()
    assert "ExpandMatmulOfSum" in ET.parse(project.root / "report.xml").find(".//failure").text
    stored = project.last_run()
    assert stored.complete
    assert stored.seed == 0
    assert len(stored.cases) == 4
    assert {"tvm", "onnxruntime", "tvm-harness"} <= set(stored.versions)
    (failed,) = (case for case in stored.cases if case.failure)
    assert "not broadcastable" in (project.root / failed.log).read_text()

    accepted = project.pytest("suites/", "--lf", "--update-expectations")
    accepted.assert_outcomes(xfailed=1)
    assert accepted.ret == 0
    project.model("matmul_of_bias_sum")
    fixed = project.pytest("suites/", "-k", "O3")
    fixed.assert_outcomes(failed=1)
    fixed.stdout.fnmatch_lines(["  unexpected pass: expected compile-error*"])


def test_x_stops_at_the_first_failure(project):
    project.write("models/a.onnx", b"")
    project.model("b")
    run = project.pytest("suites/", "-x")
    run.assert_outcomes(failed=1)
    assert not project.last_run().complete


def test_a_bad_file_gets_one_message(project):
    project.write("models/a.onnx", b"")
    project.model("b")
    run = project.pytest("suites/", "--opt-level=0,1")
    run.assert_outcomes(failed=2, passed=2)
    assert run.stdout.str().count("the file is empty") == 1


def test_a_run_of_skips_fails_unless_compiling_was_asked_for(project):
    custom = project.model("m", NO_REFERENCE)
    run = project.pytest("suites/", "--opt-level=0", "--update-expectations")
    custom.unlink()
    assert run.ret == 1
    assert "Nothing was tested" in run.stdout.str()
    project.model("m")
    compiled = project.pytest("suites/", "--opt-level=0", "--compile-only")
    compiled.assert_outcomes(skipped=1)
    assert compiled.ret == 0


def test_an_empty_zoo_fails(project):
    assert project.pytest("suites/").ret != 0


@pytest.mark.skipif(shutil.which("nvidia-smi") and os.system("nvidia-smi -L") == 0, reason="a GPU")
@pytest.mark.parametrize("workers", ["-n0", "-n2"])
@pytest.mark.integration
def test_cuda_with_no_gpu_stops_at_once(project, workers):
    project.model("relu")
    run = project.pytest("suites/", "--target=cuda", workers)
    said = run.stdout.str() + run.stderr.str()
    assert run.ret == pytest.ExitCode.USAGE_ERROR
    assert said.count("cannot run here") == 1
    assert "--compile-only" in said


def test_another_python_given_as_a_separate_word(project, old_python):
    project.model("relu")
    project.settings("opt-levels = [1]")
    project.pytest("suites/", "--tvm-python", old_python).assert_outcomes(passed=1)
    assert project.last_run().versions["tvm"].startswith("0.26")


def test_an_options_value_inside_another_project_does_not_bring_its_zoo(project, tmp_path):
    shutil.copy(project.root / "conftest.py", tmp_path)
    for name in ("pyproject.toml", "models/theirs.onnx"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    project.model("mine")
    for words in (["suites/", "--results", tmp_path], ["--results", tmp_path, "suites/"]):
        said = project.pytest(*map(str, words), "--collect-only", "-q").stdout.str()
        assert "mine-llvm-O0" in said
        assert "theirs" not in said


@pytest.mark.parametrize(
    ("arguments", "words"),
    [('suite="remot"', "no suite 'remot'; did you mean 'remote'?"), ('suit="cpp"', "takes suite,")],
)
def test_a_misspelt_marker_is_an_error(project, arguments, words):
    project.model("relu")
    test = f"import pytest\n@pytest.mark.matrix({arguments})\ndef test_mine(case): pass"
    project.write("suites/test_own.py", test)
    run = project.pytest("suites/")
    assert run.ret == pytest.ExitCode.INTERRUPTED
    assert words in run.stdout.str()


def test_a_misspelt_suite_in_a_manifest_or_among_the_expectations_is_named(project):
    project.model("typo", manifest='suites = ["acuracy"]')
    project.model("relu")
    project.write("results/expectations/shape.toml", "format = 1")
    run = project.pytest("suites/", "--opt-level=0")
    run.assert_outcomes(failed=1, passed=1)
    run.stdout.fnmatch_lines(
        ["*shape.toml is not used, since*did you mean 'shapes'?", "*typo.toml: there is no suite*"]
    )


@pytest.mark.integration
def test_results_and_logs_come_back_from_another_checkout(project, tmp_path):
    project.shipped("matmul_of_bias_sum")
    second = shutil.copytree(project.root, tmp_path / "second")
    address = f"{HOST}:{free_port()}"
    command = [sys.executable, "-u", "-m", "execnet.script.socketserver", address]
    with subprocess.Popen(command, cwd=second, stdout=subprocess.PIPE, text=True) as gateway:
        try:
            gateway.stdout.readline()
            threading.Thread(target=gateway.stdout.read, daemon=True).start()
            run = project.pytest_process("-d", f"--tx=socket={address}//chdir={second}")
        finally:
            gateway.kill()
    run.assert_outcomes(passed=3, failed=1)
    (failed,) = (case for case in project.last_run().cases if case.failure)
    assert "not broadcastable" in (project.root / failed.log).read_text()
    assert not (second / "results" / "runs").exists()
