"""Every statement of a report agrees with the events of an invented history."""

import csv
import io
import json
import math
import re
from dataclasses import replace
from datetime import date
from itertools import groupby, pairwise

import numpy as np
import pytest

from tests.helpers import invented
from tests.helpers.projects import cli
from tests.report.invented_world import DEFECTS, FAILURES, LATENCY, MODELS, World
from tvm_harness.core.run import ProjectCase
from tvm_harness.report.html_history import parts_of
from tvm_harness.report.timeline import Timeline
from tvm_harness.store.history import history_before

DAYS = 30
FORMATS = ("terminal", "markdown", "json", "csv", "html")
SECTIONS = ("Broke", "Fails differently", "Still failing", "Fixed")


def judged(log):
    """The earlier nights that could have shown tonight's result."""
    *earlier, now = log
    if now.kind != "slow":
        return [each for each in earlier if each.kind != "dead"]
    return [e for e in earlier if e.kind not in ("dead", "noisy") and e.baseline <= now.baseline]


def is_same_failure(one, other):
    return (one.kind, one.setup.model, one.baseline) == (
        other.kind,
        other.setup.model,
        other.baseline,
    )


def section_of(log):
    now, earlier = log[-1], judged(log)
    if not earlier or now.kind in ("dead", "noisy", "recorded"):
        return None
    # A noisy night hides whether the slowdown before it had ended.
    was = next((each for each in reversed(earlier) if each.kind != "noisy"), earlier[-1])
    if now.kind not in FAILURES:
        is_faster = was.kind == "slow" and was.baseline == now.baseline
        return "Fixed" if was.kind in DEFECTS or is_faster else None
    if is_same_failure(was, now):
        return "Still failing"
    return "Fails differently" if was.kind in FAILURES else "Broke"


def day_in(text, words):
    found = re.search(rf"{words} (\d{{4}}-\d\d-\d\d)", text)
    return found and (date.fromisoformat(found[1]) - date(2026, 1, 1)).days


def check_cause(world, name, text, was, now):
    """Whatever changed is listed. A cause is named only if undoing it undoes the change."""
    changes = {
        "TVM": was.setup.tvm != now.setup.tvm,
        "he model changed": was.setup.model != now.setup.model,
        "he memory limit changed": was.setup.memory_limit != now.setup.memory_limit,
        "he baseline changed": was.baseline != now.baseline,
    }
    cause = re.sub(r"on TVM \S+", "", text)
    assert {words: words in cause for words in changes} == changes, text
    assert ("Any of these may be the cause" in text) == (sum(changes.values()) > 1)
    if named := re.search(r"with TVM (\S+)\.$", text):
        assert named[1] == now.setup.version
        undone = replace(now.setup, tvm=was.setup.tvm)
        assert world.defect(name, undone) == world.defect(name, was.setup)
        assert world.speed(name, undone) == world.speed(name, was.setup)
    assert ("It broke" in text) <= (was.kind not in FAILURES)


def check_failure(world, name, text):
    now, earlier = world.log[name][-1], judged(world.log[name])
    last = next((each for each in reversed(earlier) if not is_same_failure(each, now)), None)
    first = next(each for each in (*earlier, now) if last is None or each.day > last.day)
    assert day_in(text, "since") == first.day
    if last is None:
        assert "no stored run has" in text
        return
    passed = [each.day for each in earlier if each.kind not in FAILURES and each.day < first.day]
    if now.kind in DEFECTS or last.kind != "slow":
        assert day_in(text, "last passed") == max(passed, default=None)
    check_cause(world, name, text, last, first)


def check_fix(world, name, text):
    log = world.log[name]
    failed = next(each for each in reversed(log) if each.kind in FAILURES)
    assert day_in(text, "Last failed") == failed.day
    check_cause(world, name, text, failed, log[-1])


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
        invented.store(folder / "results", world.run(day))
        if day not in world.nights:
            continue
        report = json.loads(cli(folder, "report", "--format=json").stdout)
        story = report["story"]
        assert story["before"] == (invented.run(day=world.nights[-2]).id if day else None)
        told = [
            (title.partition("-")[0], section, entry["since"])
            for section in SECTIONS
            for entry in story["sections"].get(section, ())
            for title in entry["cases"]
        ]
        changes = [(name, section) for name in MODELS if (section := section_of(world.log[name]))]
        assert sorted(each[:2] for each in told) == changes, day
        for name, section, text in told:
            (check_fix if section == "Fixed" else check_failure)(world, name, text)
        for section, words in (("Broke", "broke"), ("Fixed", "fixed")):
            count = re.search(rf"(\d+) {words}", report["banner"]["headline"])
            assert int(count[1] if count else 0) == [each[1] for each in changes].count(section)
        kinds = {log[-1].kind for log in world.log.values()}
        assert (report["banner"]["tone"] == "pass") == (kinds == {"pass"})
        assert "Slow creep" not in story["sections"]
        titles |= {section for _, section in changes}
    assert titles >= {"Broke", "Still failing", "Fixed"}


@pytest.mark.parametrize("seed", range(10))
def test_each_library_has_one_level_and_each_lasting_step_is_named(tmp_path, seed):
    world, lasting = World(seed, pace=0.15), 0
    for day in range(3 * DAYS):
        invented.store(tmp_path, run := world.run(day))
        if day in world.nights:
            last_night = run
    assert world.events >= {"recorded", "put back", "lost"}
    timeline = Timeline(last_night, history_before(tmp_path, last_night))
    for case, past in zip(timeline.cases, next(parts_of(timeline)), strict=True):
        if case.model not in LATENCY:
            continue
        timed = [each for each in world.log[case.model] if each.kind != "dead"]
        charted = [timeline.runs[n].run for n in np.cumsum(past["gaps"])]
        assert charted == [invented.run(day=each.day).id for each in timed]
        levels = set(zip((each.speed for each in timed), past["levels"], strict=True))
        assert len(levels) == len({each.speed for each in timed})
        for speed, level in levels:
            assert level / 1000 == pytest.approx(math.log(speed / timed[0].speed), abs=0.03)

        named = {day_in(text, "% on") for text in past["words"] if "A lasting step" in text}
        assert named <= {now.day for was, now in pairwise(timed) if was.speed != now.speed}
        stretches = [list(group) for _, group in groupby(timed, lambda each: each.speed)]
        paired = {e.speed for e in timed if world.nights.index(e.day) not in past["unpaired"]}
        for sides in pairwise(stretches):
            # A library that was only ever compared with stored samples shows no step.
            is_firm = all(side[0].speed in paired for side in sides)
            if is_firm and all(sum(each.kind != "noisy" for each in side) > 3 for side in sides):
                assert sides[1][0].day in named
                lasting += 1
    assert lasting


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
