"""Temporary projects, and the ways of running the harness in them."""

import contextlib
import io
import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import onnx
from msgspec.structs import replace

from tests.helpers.models import CASES, DATA, HEADER, RELU, ROOT
from tvm_harness.cli import main
from tvm_harness.matrix.config import configure
from tvm_harness.matrix.matrix import Matrix
from tvm_harness.matrix.options import Options
from tvm_harness.runner.planning import Plan, PlannedCase, plan_run
from tvm_harness.runner.readiness import get_ready
from tvm_harness.runner.recording import Recording, header_of
from tvm_harness.runner.run import run_cases
from tvm_harness.steps.observe import observe
from tvm_harness.steps.prepare import prepare
from tvm_harness.steps.session import open_session
from tvm_harness.store.project import load_project
from tvm_harness.store.runs import read_run, run_folders
from tvm_harness.suites.table import ACCURACY, SUITES


class Folder:
    def __init__(self, root):
        self.root = root
        self.results = root / "results"
        (root / "models").mkdir(exist_ok=True)
        shutil.copy(DATA / "planted.py", root)
        shutil.copy(DATA / "slow_passes.py", root)

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def model(self, name, graph=RELU, manifest=None):
        if manifest is not None:
            self.write(f"models/{name}.toml", manifest)
        if isinstance(graph, str):
            return self.write(f"models/{name}.onnxtxt", HEADER + graph)
        return self.write(f"models/{name}.onnx", graph.SerializeToString())

    def with_input_sets(self, *sets):
        """A model that TVM gets wrong wherever an input is minus infinity."""
        graph = "g (float[N] x) => (bool[N] y) { y = IsInf<detect_negative=0>(x) }"
        self.model("zoo/model", graph)
        for index, values in enumerate(sets):
            tensor = onnx.numpy_helper.from_array(np.float32(values))
            self.write(f"models/zoo/test_data_set_{index}/input_0.pb", tensor.SerializeToString())

    def shipped(self, *names):
        for name in names:
            for path in CASES.glob(f"{name}.*"):
                shutil.copy(path, self.root / "models")

    def odd(self, name):
        for path in (DATA / "odd-models").glob(f"{name}.*"):
            shutil.copy(path, self.root / "models")

    def misjudged(self, name):
        """A model on which a verdict is easy to get wrong."""
        for path in (DATA / "misjudged").glob(f"{name}.*"):
            shutil.copy(path, self.root / "models")

    def store(self, folder, **tensors):
        for name, value in tensors.items():
            content = onnx.numpy_helper.from_array(value).SerializeToString()
            self.write(f"models/{folder}/{name}.pb", content)

    def plant(self, **faults):
        """Define the level `planted`. Each keyword maps a model's first input to a wrong output."""
        self.write("faults.json", json.dumps(faults))
        self.settings(planted="by_expression")

    def settings(self, text="", **pipelines):
        """Each keyword is a pipeline: a pass list, or the name of a function in planted.py."""
        lines = [
            f"{name} = {json.dumps(f'planted:{value}' if isinstance(value, str) else value)}"
            for name, value in pipelines.items()
        ]
        table = "\n".join(["[tool.tvm-harness.pipelines]", *lines]) if lines else ""
        self.write("pyproject.toml", f"[tool.tvm-harness]\n{text}\n{table}\n")

    def last_run(self):
        return read_run(run_folders(self.results)[-1])


class Lab(Folder):
    def __init__(self, root):
        super().__init__(root)
        self.logs = {}
        self._sessions = contextlib.ExitStack()

    def open(self, models="*", levels="0", progress=None, select=ACCURACY, **options):
        """A session and its cases, as pytest would have them."""
        options = {k: tuple(v) if isinstance(v, list) else v for k, v in options.items()}
        options = Options(model=(str(models),), opt_level=(levels,), **{"jobs": 1} | options)
        config = configure(load_project(self.root), options)
        session = self._sessions.enter_context(open_session(config, progress))
        return session, select.cases(session, Matrix(config, SUITES))

    def finish(self, session, cases, suite="accuracy"):
        plan = Plan([PlannedCase(SUITES[suite], c, needs_device=suite != "shapes") for c in cases])
        finished = list(run_cases(get_ready(session, plan), plan.cases))
        self.logs |= {each.result.id: each.log for each in finished}
        return finished

    def results_of(self, session, cases, suite="accuracy"):
        return [each.result for each in self.finish(session, cases, suite)]

    def run_all(self, models="*", levels="0", suite="accuracy", **options):
        return self.results_of(*self.open(models, levels, **options), suite)

    def run(self, *arguments, **options):
        (result,) = self.run_all(*arguments, **options)
        return result

    def night(self, models="*", levels="0", suites=("accuracy",), **options):
        """A whole run, stored as pytest or `check` would store it."""
        session, cases = self.open(models, levels, **options)
        recording = Recording(self.results, ["pytest"], session.config.options)
        session = replace(session, run_id=recording.run_id)
        plan = plan_run(
            session.config,
            [PlannedCase(SUITES[s], c, f"{s}[{c.id}]") for s in suites for c in cases],
        )
        recording.begin(header_of(session := get_ready(session, plan), plan))
        for finished in run_cases(session, plan.cases):
            recording.add(finished.result, finished.log)
        return recording.finish(session, complete=True)

    def prepared(self, *arguments, **options):
        session, (case,) = self.open(*arguments, **options)
        with session.log_for(case) as log:
            return prepare(session, case, log)

    def observed(self, *arguments, **options):
        session, (case,) = self.open(*arguments, **options)
        with session.log_for(case) as log:
            return observe(session, case, log)

    def close(self):
        self._sessions.close()


class UserProject(Folder):
    def __init__(self, pytester):
        super().__init__(pytester.path)
        self.pytester = pytester
        shutil.copy(ROOT / "conftest.py", self.root)
        self.suite("accuracy")
        self.settings()

    def suite(self, name):
        self.write(f"suites/test_{name}.py", (ROOT / f"suites/test_{name}.py").read_bytes())

    def pytest(self, *arguments):
        """Run pytest in this process."""
        return self.pytester.runpytest_inprocess(*arguments)

    def pytest_process(self, *arguments):
        return self.pytester.run(sys.executable, "-m", "pytest", *arguments)

    def start(self, *arguments, output=subprocess.DEVNULL):
        command = [sys.executable, "-m", *arguments]
        streams = {"stdout": output, "stderr": output, "text": True}
        return subprocess.Popen(
            command, cwd=self.root, start_new_session=True, preexec_fn=_heed_ctrl_c, **streams
        )

    def cli(self, *arguments):
        return cli(self.root, *arguments)

    def cli_process(self, *arguments):
        return cli_process(self.root, *arguments)


def _heed_ctrl_c():
    """A background job inherits an ignored SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def cli(folder, *arguments):
    """Run `tvm-harness` in this process."""
    words, out, err = list(map(str, arguments)), io.StringIO(), io.StringIO()
    with contextlib.chdir(folder), contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            code = main(words)
        except SystemExit as rejected_by_argparse:
            code = rejected_by_argparse.code
    return subprocess.CompletedProcess(words, code, out.getvalue(), err.getvalue())


def cli_process(folder, *arguments):
    command = [sys.executable, "-m", "tvm_harness", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
