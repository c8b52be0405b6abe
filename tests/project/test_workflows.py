"""Simulates the nightly workflow: it runs its commands, and imitates its actions on files."""

import configparser
import hashlib
import os
import re
import shutil
import subprocess
from fnmatch import fnmatch
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from tests.helpers.models import PRODUCT, ROOT
from tvm_harness.matrix.sharding import _PIPELINE_VARIABLES
from tvm_harness.store.runs import read_run
from tvm_harness.workers.compiler.cuda_toolkit import _VARIABLES

pytestmark = pytest.mark.integration

WORKFLOW = ROOT / ".github/workflows/nightly.yml"
FLOW = yaml.safe_load(WORKFLOW.read_text())
# The two calls of GitHub's client that find an artifact by its name, and download it.
GH = """#!/bin/bash
all=$(dirname "$0")/..
case $1 in
api) basename "$(dirname "$(ls -d "$all"/artifacts-*/"${2##*=}" | tail -n 1)")" | tr -dc 0-9 ;;
run) cp -r "$all/artifacts-$3/${5#--name=}" "${6#--dir=}" ;;
esac
"""


class GitHub:
    def __init__(self, repository, folder):
        self.repository, self.folder = repository, folder
        self.caches, self.nights = [], 0
        (gh := folder / "bin/gh").parent.mkdir()
        gh.write_text(GH)
        gh.chmod(0o755)

    def night(self, *jobs, update=False, branch="main", shards=None):
        """Whether each job passed. Each runs in a fresh checkout."""
        self.nights += 1
        self.artifacts = self.folder / f"artifacts-{self.nights}"
        self.artifacts.mkdir(parents=True)
        self.update, self.branch, passed = update, branch, {}
        for name in jobs:
            job = FLOW["jobs"][name]
            for self.shard in job.get("strategy", {}).get("matrix", {}).get("shard", [0])[:shards]:
                self.work = self.folder / f"{self.nights}-{name}-{self.shard}"
                self.work.mkdir()
                passed[name] = all(map(self.step, job["steps"])) and passed.get(name, True)
        return passed

    def value(self, expression):
        names = {
            "github": SimpleNamespace(run_id=self.nights, run_attempt=1, workspace=self.work),
            "inputs": SimpleNamespace(update_baseline=self.update),
            "matrix": SimpleNamespace(shard=self.shard),
            "hashFiles": self.hash_files,
        }
        expression = re.sub(r"env\.(\w+)", lambda m: repr(self.text(FLOW["env"][m[1]])), expression)
        expression = expression.replace("inputs.update-", "inputs.update_")
        return eval(expression.replace("&&", "and").replace("||", "or"), names)

    def hash_files(self, pattern):
        paths = sorted(filter(Path.is_file, self.work.glob(re.sub(r"\*\*$", "**/*", pattern))))
        return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest() if paths else ""

    def text(self, template):
        return re.sub(r"\$\{\{ (.*?) \}\}", lambda m: str(self.value(m[1])), str(template))

    def step(self, step):
        if step.get("name") == "Install" or not self.value(step.get("if", "True")):
            return True
        if "run" in step:
            variables = {"GITHUB_STEP_SUMMARY": "summary.md", "GITHUB_RUN_ID": str(self.nights)}
            variables["PATH"] = f"{self.folder}/bin:{os.environ['PATH']}"
            command = ["bash", "-ec", self.text(step["run"])]
            done = subprocess.run(command, cwd=self.work, env=os.environ | variables, check=False)
            return done.returncode == 0 or step.get("continue-on-error", False)
        given = {key: self.text(value) for key, value in step.get("with", {}).items()}
        action = step["uses"].removeprefix("actions/").partition("@")[0]
        if action not in ("setup-python", "cache"):
            getattr(self, re.sub(r"\W", "_", action))(given)
        return True

    def checkout(self, _):
        shutil.copytree(self.repository, self.work, dirs_exist_ok=True)

    def cache_save(self, given):
        self.caches.append(
            (f"{self.branch} {given['key']}", self.folder / f"cache-{len(self.caches)}")
        )
        self.copy(given["path"].split(), self.work, self.caches[-1][1])

    def cache_restore(self, given):
        """A branch sees its own caches and those of main."""
        starts = tuple(f"{branch} {given['restore-keys']}" for branch in (self.branch, "main"))
        for folder in [f for key, f in self.caches if key.startswith(starts)][-1:]:
            shutil.copytree(folder, self.work, dirs_exist_ok=True, symlinks=True)

    def upload_artifact(self, given):
        """An artifact's root is the folder that its paths have in common."""
        paths = given["path"].split()
        root = Path(os.path.commonpath(paths))
        root = root.parent if (self.work / root).is_file() else root
        self.copy(paths, self.work / root, self.artifacts / given["name"])

    def download_artifact(self, given):
        for artifact in (matches := list(self.artifacts.glob(given["pattern"]))):
            name = "" if given.get("merge-multiple") or len(matches) == 1 else artifact.name
            shutil.copytree(artifact, self.work / given["path"] / name, dirs_exist_ok=True)

    def copy(self, patterns, root, to):
        for path in (path for pattern in patterns for path in self.work.glob(pattern)):
            for file in filter(Path.is_file, [path, *path.rglob("*")]):
                (to / file.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, to / file.relative_to(root))


@pytest.fixture
def github(project, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("PYTEST_XDIST_AUTO_NUM_WORKERS", "0")
    (project.root / "suites/test_accuracy.py").unlink()
    project.suite("latency")
    project.model("one", PRODUCT)
    project.model("other", PRODUCT.replace("Relu", "Neg"))
    project.settings("opt-levels = [0, 1]\nlatency = { threshold = 20, budget = 0.2 }")
    return GitHub(project.root, tmp_path_factory.mktemp("github"))


@pytest.mark.slow
def test_two_nights_with_four_shards_the_first_of_which_records_on_a_branch(github):
    # Every shard has this one in its checkout, and only one of them records it anew.
    stale = ["pytest", "suites/", "--update-baseline", "--model=one", "--opt-level=0"]
    subprocess.run(stale, cwd=github.repository, check=True)
    for kept in ("runs", "builds"):
        shutil.rmtree(github.repository / "results" / kept)
    (old,) = github.repository.glob("results/baselines/*/*")
    assert all(github.night("plan", "cpu", "gate", update=True, branch="other").values())
    recorded = sorted((github.artifacts / "baselines").glob("*/*"))
    assert len(recorded) == 4
    assert old.read_text() not in [path.read_text() for path in recorded]

    shutil.copytree(recorded[0].parents[1], old.parents[1], dirs_exist_ok=True)
    assert all(github.night("plan", "cpu", "gate").values())
    run = read_run(github.work / "results/runs/latest")
    assert [result.measurement.method for result in run.cases] == ["paired"] * 4
    assert "4 cases: 4 passed" in (github.work / "summary.md").read_text()
    assert all(github.night("plan").values())
    assert (github.artifacts / "durations/durations.json").exists()


@pytest.mark.slow
def test_a_night_with_one_shard_left_is_merged_and_fails(github):
    assert github.night("plan", "cpu", "gate", shards=1) == {
        "plan": True,
        "cpu": True,
        "gate": False,
    }
    assert read_run(github.work / "results/runs/latest").missing_shards == ("2/4", "3/4", "4/4")


def test_tox_passes_the_variables_that_the_harness_reads():
    tox = configparser.ConfigParser()
    tox.read(ROOT / "tox.ini")
    patterns = re.split(r"[,\s]+", tox["testenv"]["pass_env"])
    for name in (*_PIPELINE_VARIABLES, *_VARIABLES, "NVCC_CCBIN", "CUDA_HOME", "CXX", "HF_TOKEN"):
        assert any(fnmatch(name, pattern) for pattern in patterns), name


@pytest.mark.integration
def test_a_red_night_on_the_gpu_runner_keeps_its_history(github, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert github.night("gpu") == {"gpu": False}
    ((_, cache),) = github.caches
    assert "cannot run here" in read_run(next(cache.glob("results/runs/2*"))).error


@pytest.mark.needs("actionlint")
@pytest.mark.parametrize("path", sorted(WORKFLOW.parent.iterdir()), ids=lambda path: path.name)
def test_each_workflow_passes_actionlint(path):
    done = subprocess.run(["actionlint", path], capture_output=True, text=True, check=False)
    assert done.returncode == 0
    assert done.stdout == ""
