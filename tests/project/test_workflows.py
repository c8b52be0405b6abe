"""Simulates the nightly workflow: it runs its commands, and imitates its actions on files."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from tests.helpers.models import PRODUCT, ROOT
from tvm_harness.store.runs import read_run

pytestmark = pytest.mark.integration

WORKFLOW = ROOT / ".github/workflows/nightly.yml"
FLOW = yaml.safe_load(WORKFLOW.read_text())


class GitHub:
    def __init__(self, repository, folder):
        self.repository, self.folder = repository, folder
        self.caches, self.nights = [], 0

    def night(self, *jobs, update=False):
        """Whether each job passed. Each runs in a fresh checkout."""
        self.nights += 1
        self.artifacts = self.folder / f"artifacts-{self.nights}"
        self.artifacts.mkdir(parents=True)
        self.update, passed = update, {}
        for name in jobs:
            job = FLOW["jobs"][name]
            for self.shard in job.get("strategy", {}).get("matrix", {}).get("shard", [0]):
                self.work = self.folder / f"{self.nights}-{name}-{self.shard}"
                self.work.mkdir()
                passed[name] = all(map(self.step, job["steps"])) and passed.get(name, True)
        return passed

    def value(self, expression):
        names = {
            "github": SimpleNamespace(run_id=self.nights, run_attempt=1, workspace=self.work),
            "inputs": SimpleNamespace(update_baseline=self.update),
            "matrix": SimpleNamespace(shard=self.shard),
            "hashFiles": lambda _: "",
        }
        expression = re.sub(r"env\.(\w+)", lambda m: repr(self.text(FLOW["env"][m[1]])), expression)
        expression = expression.replace("inputs.update-", "inputs.update_")
        return eval(expression.replace("&&", "and").replace("||", "or"), names)

    def text(self, template):
        return re.sub(r"\$\{\{ (.*?) \}\}", lambda m: str(self.value(m[1])), str(template))

    def step(self, step):
        if step.get("name") == "Install" or not self.value(step.get("if", "True")):
            return True
        if "run" in step:
            variables = {"GITHUB_STEP_SUMMARY": "summary.md", "GITHUB_RUN_ID": str(self.nights)}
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
        self.caches.append((given["key"], self.folder / f"cache-{len(self.caches)}"))
        self.copy(given["path"].split(), self.work, self.caches[-1][1])

    def cache_restore(self, given):
        for folder in [f for key, f in self.caches if key.startswith(given["restore-keys"])][-1:]:
            shutil.copytree(folder, self.work, dirs_exist_ok=True, symlinks=True)

    def upload_artifact(self, given):
        """An artifact's root is the folder that its paths have in common."""
        paths = given["path"].split()
        root = Path(os.path.commonpath(paths))
        root = root.parent if (self.work / root).is_file() else root
        self.copy(paths, self.work / root, self.artifacts / given["name"])

    def download_artifact(self, given):
        for artifact in self.artifacts.glob(given["pattern"]):
            name = "" if given.get("merge-multiple") else artifact.name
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
def test_two_nights_with_four_shards_the_first_of_which_records(github):
    # Every shard has this one in its checkout, and only one of them records it anew.
    stale = ["pytest", "suites/", "--update-baseline", "--model=one", "--opt-level=0"]
    subprocess.run(stale, cwd=github.repository, check=True)
    for kept in ("runs", "builds"):
        shutil.rmtree(github.repository / "results" / kept)
    (old,) = github.repository.glob("results/baselines/*/*")
    assert all(github.night("plan", "cpu", "gate", update=True).values())
    recorded = sorted((github.artifacts / "baselines").glob("*/*"))
    assert len(recorded) == 4
    assert old.read_text() not in [path.read_text() for path in recorded]

    shutil.copytree(recorded[0].parents[1], old.parents[1], dirs_exist_ok=True)
    for path in old.parent.iterdir():
        path.write_text(path.read_text().replace('"cpu": "', '"cpu": "another '))
    assert all(github.night("plan", "cpu", "gate").values())
    assert (github.artifacts / "durations/durations.json").exists()
    run = read_run(github.work / "results/runs/latest")
    assert [result.measurement.method for result in run.cases] == ["paired"] * 4
    assert all("its build was timed here, in pairs" in result.notes[0] for result in run.cases)
    assert "4 cases: 4 passed" in (github.work / "summary.md").read_text()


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
