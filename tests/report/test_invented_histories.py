"""Every statement of a report agrees with the events of an invented history."""

import csv
import io
import json
import random
import re
from dataclasses import dataclass
from datetime import date

import pytest
from msgspec.structs import replace

from tests.helpers import invented
from tests.helpers.projects import cli
from tvm_harness.core.measurement import Ratio
from tvm_harness.core.result import Conditions
from tvm_harness.core.run import ProjectCase

ACCURACY, LATENCY = [f"a{n}" for n in range(7)], [f"t{n}" for n in range(3)]
MODELS, DAYS, DEFECTS = ACCURACY + LATENCY, 24, ("crash", "compile-error")
FAILURES = (*DEFECTS, "slow")
FORMATS = ("terminal", "markdown", "json", "csv", "html")


@dataclass(frozen=True)
class Seen:
    """What one run saw of one model."""

    day: int
    # `pass`, one of FAILURES, or `dead`, `noisy` or `recorded`.
    kind: str
    tvm: str
    model: int
    baseline: int


class World:
    def __init__(self, seed):
        self.rng, self.release = random.Random(seed), 0
        self.defect = dict.fromkeys(MODELS)
        self.is_slow, self.model, self.baseline = (dict.fromkeys(MODELS, 0) for _ in range(3))
        self.log, self.nights = {name: [] for name in MODELS}, []

    def run(self, day):
        rng = self.rng
        self.release += rng.random() < 0.25
        for name in MODELS:
            self.model[name] += rng.random() < 0.1
            if rng.random() < 0.15:
                self.defect[name] = rng.choice([None, None, None, *DEFECTS])
            self.is_slow[name] ^= name in LATENCY and rng.random() < 0.2
        is_night = day == 0 or rng.random() < 0.65
        names = MODELS if is_night else rng.sample(MODELS, rng.choice((1, 2, 5)))
        # A run by hand may try the next TVM.
        tvm = f"0.{self.release + (not is_night and rng.random() < 0.5)}.0"
        event = rng.choice([None, None, None, "dead", "noisy", "recorded"])
        self.nights += [day] if is_night else []
        return invented.run(*(self.case(n, day, tvm, event) for n in names), day=day, tvm=tvm)

    def case(self, name, day, tvm, event):
        kind = self.defect[name] or ("slow" if self.is_slow[name] else "pass")
        if name in LATENCY and event and (event == "dead" or kind not in DEFECTS):
            kind = event
        seen = Seen(day, kind, tvm, self.model[name], self.baseline[name])
        self.log[name].append(seen)
        if kind == "recorded":
            self.is_slow[name], self.baseline[name] = 0, day + 1
        return result_of(name, seen)

    def judged(self, name):
        """The earlier results that could have shown today's."""
        *earlier, now = self.log[name]
        blind = ("dead", "noisy") if now.kind == "slow" else ("dead",)
        return [each for each in earlier if each.kind not in blind]

    def change(self, name, named_day):
        now, judged = self.log[name][-1], self.judged(name)
        if any(each.day == named_day for each in judged):
            judged = [each for each in judged if each.day <= named_day]
        # A noisy night hides whether the slowdown before it had ended.
        clear = [each for each in judged if each.kind != "noisy"]
        if not judged or now.kind == "dead":
            return None
        was = clear[-1] if clear and clear[-1].kind == "slow" else judged[-1]
        if now.kind in FAILURES:
            return "Still failing" if was.kind == now.kind else "Broke"
        is_faster = was.kind == "slow" and now.kind == "pass" and was.baseline == now.baseline
        return "Fixed" if was.kind in DEFECTS or is_faster else None


def result_of(name, seen):
    conditions = Conditions(str(seen.model), "inputs", "tolerances", "pipeline", "default")
    more = {"conditions": conditions, "suite": "latency" if name in LATENCY else "accuracy"}
    if seen.kind == "dead":
        return invented.case(name, outcome="device-error", status="error", suite="latency")
    if seen.kind in DEFECTS:
        return invented.case(name, outcome=seen.kind, status="new-failure", **more)
    if name in ACCURACY:
        return invented.case(name, **more)
    verdict = {"pass": "unchanged", "slow": "regressed", "noisy": "inconclusive"}
    baseline = invented.run(day=seen.baseline - 1).id
    made = invented.timed(
        name,
        verdict=verdict.get(seen.kind, "recorded"),
        ratio=1.5 if seen.kind == "slow" else 1.0,
        baseline=baseline,
    )
    if seen.kind == "noisy":
        made = replace(made, measurement=replace(made.measurement, ratio=Ratio(1.2, 0.6, 2.4)))
    return replace(made, conditions=conditions)


def day_in(text, words):
    found = re.search(rf"{words} (\d{{4}}-\d\d-\d\d)", text)
    return found and (date.fromisoformat(found[1]) - date(2026, 1, 1)).days


def check_dates(world, name, text):
    now, judged = world.log[name][-1], world.judged(name)
    judged = [each for each in judged if now.kind != "slow" or each.kind not in DEFECTS]
    if not judged:
        assert text == ""
        return
    last = next((each for each in reversed(judged) if each.kind != now.kind), None)
    first = next(each for each in (*judged, now) if last is None or each.day > last.day)
    assert day_in(text, "since") == first.day
    assert ("no stored run" in text) == (last is None)
    if last is None:
        return
    assert day_in(text, "last passed") == (None if last.kind in FAILURES else last.day)
    has_tvm, has_model = last.tvm != first.tvm, last.model != first.model
    assert (f"It broke with TVM {first.tvm}." in text) == (has_tvm and not has_model)
    assert ("The model changed. Nothing else did." in text) == (has_model and not has_tvm)
    assert ("Any of these may be the cause" in text) == (has_model and has_tvm)


def project_cases():
    suites = {name: "latency" if name in LATENCY else "accuracy" for name in MODELS}
    place = ("local", "llvm")
    return [ProjectCase(n, suite, f"{n}-llvm-O0", n, "0", place) for n, suite in suites.items()]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["tvm_harness.plugin"]')
    for command in ("report", "gate"):
        monkeypatch.setattr(f"tvm_harness.cli.{command}.default_cases", lambda _: project_cases())
    return tmp_path


@pytest.mark.parametrize("seed", range(10))
def test_what_broke_what_was_fixed_and_since_when(folder, seed):
    world, titles = World(seed), set()
    for day in range(DAYS):
        invented.store(folder / "results", run := world.run(day))
        report = json.loads(cli(folder, "report", "--format=json").stdout)
        story, ran = report["story"], [case.model for case in run.cases]
        named_day = next((n for n in range(day) if invented.run(day=n).id == story["before"]), None)
        if len(ran) == len(MODELS):
            assert named_day == max((n for n in world.nights if n < day), default=None)
        told = {
            title.partition("-")[0]: (section, entry["since"])
            for section in ("Broke", "Still failing", "Fixed")
            for entry in story["sections"].get(section, ())
            for title in entry["cases"]
        }
        changes = {name: change for name in ran if (change := world.change(name, named_day))}
        assert {name: section for name, (section, _) in told.items()} == changes, day
        for name, (section, text) in told.items():
            if section == "Fixed":
                # After a slowdown, a noisy night does not show that it has ended.
                is_unsure = world.log[name][-1].kind == "noisy"
                failed = [each.day for each in world.log[name] if each.kind in FAILURES]
                assert day_in(text, "Last failed") in (
                    (failed[-1], None) if is_unsure else (failed[-1],)
                )
            else:
                check_dates(world, name, text)
        for section, words in (("Broke", "broke"), ("Fixed", "fixed")):
            count = re.search(rf"(\d+) {words}", report["banner"]["headline"])
            assert int(count[1] if count else 0) == list(changes.values()).count(section)
        kinds = {world.log[name][-1].kind for name in ran}
        assert (report["banner"]["tone"] == "pass") == (
            len(ran) == len(MODELS) and kinds == {"pass"}
        )
        for title in story["not_run_again"]:
            tested = [each for each in world.log[title.partition("-")[0]] if each.kind != "dead"]
            assert tested[-1].kind in FAILURES
            assert tested[-1].day < day
        assert "Slow creep" not in story["sections"]
        titles |= set(changes.values())
    assert titles == {"Broke", "Still failing", "Fixed"}


@pytest.mark.parametrize("seed", range(3))
def test_every_format_has_the_gates_coverage(folder, seed):
    world = World(seed)
    for day in range(5):
        invented.store(folder / "results", run := world.run(day))
        coverage = json.loads(cli(folder, "gate", "--json").stdout)["coverage"]
        assert coverage == f"{len(run.cases)} of {len(MODELS)} cases"
        said = {form: cli(folder, "report", f"--format={form}").stdout for form in FORMATS}
        assert json.loads(said.pop("json"))["gate"]["coverage"] == coverage
        assert {row["coverage"] for row in csv.DictReader(io.StringIO(said.pop("csv")))} == {
            coverage
        }
        assert all(f"It covered {coverage}." in text for text in said.values())
