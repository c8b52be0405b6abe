"""No entry point is green under any sabotage. To add either, add a line to its table."""

import csv
import io
import json
import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.helpers.models import NO_MASK_TOKEN, ROUNDING
from tests.helpers.sabotage import ABSOLUTE, LEVEL, masked_logits, plant, set_up
from tests.helpers.tools import OLD_PYTHON

pytestmark = [
    pytest.mark.needs("TVM 0.26"),
    pytest.mark.skipif(version("apache-tvm").startswith("0.26"), reason="the old TVM"),
]


@dataclass(frozen=True)
class Sabotage:
    # A function in tests/data/sabotage.py, and the outcome that it must be reported as.
    name: str | None
    outcome: str
    model: object = ABSOLUTE
    settings: str = ""
    # An earlier sabotage, which is accepted as known before this one is planted.
    known: str | None = None
    # How many graphs a hunt needs to meet it.
    graphs: int = 1


SABOTAGES = [
    Sabotage("nothing_compiles", "compile-error"),
    Sabotage("crash_on_large_values", "crash", graphs=6),
    Sabotage("three_elements", "wrong-values", masked_logits()),
    Sabotage("other_dtype", "wrong-dtype"),
    Sabotage("slow_and_clamped", "wrong-values", settings="input-sets-budget = 0.01", graphs=6),
    Sabotage("overwritten_input", "wrong-values"),
    Sabotage("race", "nondeterministic"),
    Sabotage("empty_constant", "run-error"),
    Sabotage("completely_wrong", "wrong-values", known="slightly_wrong"),
]
# Every entry point must be green without a sabotage, or its test could not fail.
CONTROL = Sabotage(None, "pass")
STORED_RUNS = {}


class Scene:
    """Each method is an entry point. It returns the exit code, and the text that was printed."""

    def __init__(self, project, sabotage):
        self.project, self.sabotage = project, sabotage
        set_up(project, sabotage.model, sabotage.settings)
        if sabotage.known:
            self.plant(sabotage.known)
            assert self.cli("check", "m", LEVEL, "--update-expectations")[0] == 0
        self.plant(sabotage.name)

    def plant(self, name, folder=None):
        plant(folder or self.project.root, name, self.sabotage.known)

    def cli(self, *arguments):
        done = self.project.cli(*arguments)
        return done.returncode, done.stdout

    def script(self, path):
        done = subprocess.run([sys.executable, path], capture_output=True, text=True, check=False)
        return done.returncode, None

    def pytest(self):
        done = self.project.pytest("suites", LEVEL)
        return done.ret, done.stdout.str()

    def after_a_check(self, *arguments):
        """The gate and the reports only read a run, so they share one."""
        # In a project with suites, one case would be a partial run, which is never green.
        (self.project.root / "conftest.py").unlink()
        if (key := (self.sabotage.name, str(self.sabotage.model))) not in STORED_RUNS:
            self.cli("check", "m", LEVEL)
            STORED_RUNS[key] = self.project.results
        return self.cli(*arguments, f"--results={STORED_RUNS[key]}")

    def report(self, form, is_green):
        _, text = self.after_a_check("report", f"--format={form}")
        return int(not is_green(text)), text

    def build_script(self):
        """The sabotage comes after the export, as an upgrade of TVM would."""
        self.plant(None)
        script = Path(json.loads(self.cli("assess", "m", LEVEL, "--json")[1])["script"])
        self.plant(self.sabotage.name, script.parent)
        code, _ = self.script(script)
        # The script runs the build in its own process, so a crash ends it with a signal.
        return int(code != 0) if self.sabotage.outcome == "crash" else code, None

    def reproducer(self):
        self.plant(self.sabotage.name or "other_dtype")
        _, found = self.cli("triage", "m", LEVEL, "--budget=0.01", "--json")
        script = Path(json.loads(found)["reproducer"])
        self.plant(self.sabotage.name, script.parent)
        return self.script(script)

    def hunt(self):
        command = ("hunt", LEVEL, "--seed=1", f"--graphs={self.sabotage.graphs}")
        if self.sabotage.known:
            self.plant(self.sabotage.known)
            assert self.cli(*command)[0] == 1
            assert self.cli(*command)[0] == 0
            self.plant(self.sabotage.name)
        return self.cli(*command)

    def bundle(self):
        self.cli("bundle", "board", "--model=m", LEVEL)
        assert self.script(self.project.root / "board/run.py")[0] == 0
        return self.cli("bundle", "--collect", "board")


def rows_of(text):
    return csv.DictReader(io.StringIO(text))


ENTRY_POINTS = {
    "pytest": Scene.pytest,
    "check": lambda s: s.cli("check", "m", LEVEL),
    "gate": lambda s: s.after_a_check("gate"),
    "assess": lambda s: s.cli("assess", "m", LEVEL),
    "bench": lambda s: s.cli("bench", "m", LEVEL, "--budget=0.01"),
    "build.py": Scene.build_script,
    "upgrade": lambda s: s.cli("upgrade", "m", LEVEL, f"--from={OLD_PYTHON}", "--budget=0.01"),
    "hunt": Scene.hunt,
    "repro.py": Scene.reproducer,
    "bundle": Scene.bundle,
    "terminal": lambda s: s.report("terminal", lambda text: "1 case: 1 passed" in text),
    "markdown": lambda s: s.report("markdown", lambda text: "✅" in text),
    "json": lambda s: s.report("json", lambda text: json.loads(text)["gate"]["verdict"] == "pass"),
    "csv": lambda s: s.report("csv", lambda text: next(rows_of(text))["fails_gate"] == "False"),
    "html": lambda s: s.report("html", lambda text: "<h1>Pass</h1>" in text),
}


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
@pytest.mark.parametrize("sabotage", [CONTROL, *SABOTAGES], ids=lambda each: str(each.name))
def test_the_verdict(project, sabotage, entry_point):
    code, text = ENTRY_POINTS[entry_point](Scene(project, sabotage))
    assert code == int(sabotage is not CONTROL), text
    if text is not None and sabotage is not CONTROL:
        assert sabotage.outcome in text


def without_a_result(project):
    """Every output is empty, so any build agrees with onnxruntime."""
    return Scene(project, Sabotage(None, "pass", NO_MASK_TOKEN))


def within_rounding(project):
    """The build is wrong, but rounding alone could move every element as far."""
    return Scene(project, Sabotage("simplified_away", "pass", ROUNDING, "input-sets = 1"))


BLIND_SPOTS = {
    without_a_result: "is empty for every",
    within_rounding: "allowed to differ, in every",
}
# These give a verdict that needs compared values. The others must say what was not checked.
NEEDING_VALUES = ("assess", "upgrade")
LISTING = ("pytest", "check", "gate", "bench", "bundle", "terminal", "markdown", "json")


@pytest.mark.parametrize("entry_point", [*NEEDING_VALUES, *LISTING])
@pytest.mark.parametrize("scene", BLIND_SPOTS, ids=lambda each: each.__name__)
def test_a_lack_of_evidence(project, scene, entry_point):
    code, text = ENTRY_POINTS[entry_point](scene(project))
    assert BLIND_SPOTS[scene] in text
    if entry_point in NEEDING_VALUES:
        assert code == 1
        assert "unverified" in text.lower()


@pytest.mark.parametrize("command", ["check", "assess", "bench"])
@pytest.mark.parametrize(("least", "is_timed"), [(1, True), (0.01, False)])
def test_an_untuned_or_unknown_share_of_the_time_does_not_meet_the_least_tuned_share(
    project, monkeypatch, command, least, is_timed
):
    """The kernel after NonZero has sizes that depend on the data, so it is not tuned."""
    graph = """g (float[64,64] x) => (float[64,64] y, int64[2,?] z) <int64 k = {3}>
        { y = MatMul(x, x) n = NonZero(x) z = Mul(n, k) }"""
    project.model("m", graph, f"tuning.min-share = {least}")
    project.settings("latency.budget = 0.05")
    assert "Not tuned, because" in project.cli("tune", "m", "--trials=1").stdout
    if not is_timed:
        monkeypatch.setattr("tvm_harness.devices.profiler.Profiler.profile", lambda _: None)
    done = project.cli(command, "m", "--opt-level=tuned", "--target=llvm")
    assert done.returncode == 1
    assert "fell back: multiply" in done.stdout
    assert ("of the run time" in done.stdout) == is_timed
