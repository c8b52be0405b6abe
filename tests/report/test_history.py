"""Steps, creep and dates in a history of runs."""

import numpy as np
import pytest

from tests.helpers import invented
from tests.helpers.invented import case
from tvm_harness.compare.trends import creep_of, lasting_steps
from tvm_harness.report.change_summary import summarise_changes_in


def sections(results, run):
    found = summarise_changes_in(results, run).sections
    return {section.title: [each.since for each in section.entries] for section in found}


def test_noise_is_neither_a_step_nor_creep_and_both_are_found_in_it():
    random, nothing = np.random.default_rng(0), np.zeros(365)
    for _ in range(200):
        noise = random.normal(0, 0.008, 365)
        noise[random.integers(365)] += 0.2
        assert lasting_steps(noise, 0.05) == []
        assert creep_of(noise, nothing, 0.05) is None
    noise = random.normal(0, 0.005, 365)
    (step,) = lasting_steps(noise + 0.08 * (np.arange(365) >= 200), 0.05)
    assert step.night == 200
    assert creep_of(noise + 0.08 * (np.arange(365) >= 200), nothing, 0.05) is None
    slope = noise + np.linspace(0, 0.1, 365)
    assert lasting_steps(slope, 0.05) == []
    assert creep_of(slope, nothing, 0.05).size > 0.07


def test_only_runs_that_checked_the_case_are_compared(tmp_path):
    broken = case(outcome="crash", status="new-failure")
    others = [case(f"other{n}") for n in range(4)]
    nights = [
        invented.run(case(), *others),
        invented.run(broken, *others, day=1),
        invented.run(case(outcome="device-error", status="error"), *others, day=2),
        invented.run(case(outcome="compiled", status="skipped"), *others, day=3, compile_only=True),
        invented.run(others[0], day=4),
        invented.run(broken, *others, day=5, machine={"host": "new"}),
        invented.run(case(outcome="crash", status="new-failure", message="other"), *others, day=6),
    ]
    for night in nights:
        invented.store(tmp_path, night)
    story = summarise_changes_in(tmp_path, nights[5])
    assert story.before == nights[2].id
    assert story.differences == ["host ci → new"]
    since = "Failing since 2026-01-02; last passed 2026-01-01 on TVM 0.27.0."
    assert sections(tmp_path, nights[5]) == {"Still failing": [since]}
    assert list(sections(tmp_path, nights[6])) == ["Fails differently"]


@pytest.mark.parametrize("width", [0.005, 0.1])
def test_noise_of_ten_percent_hides_no_step_of_thirty_and_invents_none(width):
    """The narrow intervals understate the noise, as they do if a machine differs between nights."""
    random, invented_changes, found, trials = np.random.default_rng(0), 0, 0, 0
    for nights in (5, 8, 14, 30, 90) * 100:
        levels, widths = np.log1p(random.uniform(-0.1, 0.1, nights)), np.full(nights, width)
        creep = creep_of(levels, np.zeros(nights), 0.05, widths)
        invented_changes += bool(creep or lasting_steps(levels, 0.05, widths))
        if nights >= 30:
            levels[nights // 2 :] += np.log(1.3)
            steps = lasting_steps(levels, 0.05, widths)
            found += [abs(step.night - nights // 2) <= 2 for step in steps] == [True]
            trials += 1
    assert invented_changes <= 5
    assert found >= 0.98 * trials


def test_a_step_must_stand_out_from_the_intervals():
    levels = np.log([1, 1, 1, 1, 1.1, 1.1, 1.1, 1.1])
    assert len(lasting_steps(levels, 0.05, np.full(8, 0.01))) == 1
    assert lasting_steps(levels, 0.05, np.full(8, 0.2)) == []


def test_each_of_several_steps_has_its_own_size():
    steps = lasting_steps(np.log(np.repeat([1, 1.1, 1.43, 1], 4)), 0.05)
    assert [(step.night, round(step.size, 2)) for step in steps] == [(4, 0.1), (8, 0.3), (12, -0.3)]
