"""Steps, creep and dates in a history of runs."""

import numpy as np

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
    assert list(sections(tmp_path, nights[6])) == ["Broke"]
