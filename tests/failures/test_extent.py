"""A known failure excuses only itself."""

import shutil

import pytest

from tests.helpers.models import DATA
from tests.helpers.sabotage import plant, set_up

WORSE = [
    ("slightly_wrong", "slightly_wrong_then_crash", "stops with crash, with large values"),
    ("crash_on_large_values", "crash_always", "already with its first input set"),
    ("one_element", "all_elements", "now has 64 wrong elements, not 1"),
]


def accept(lab, sabotage):
    set_up(lab)
    plant(lab.root, sabotage)
    lab.night(levels="sabotaged", update_expectations=True)


@pytest.mark.parametrize(("known", "later", "news"), WORSE)
def test_a_failure_that_spreads_is_different(lab, known, later, news):
    accept(lab, known)
    assert lab.run(levels="sabotaged").status == "known-failure"
    plant(lab.root, later)
    result = lab.run(levels="sabotaged")
    assert result.status == "different-failure"
    assert news in result.news
    lab.night(levels="sabotaged", update_expectations=True)
    assert lab.run(levels="sabotaged").status == "known-failure"


def test_the_sample_of_format_3(lab):
    set_up(lab)
    plant(lab.root, "slightly_wrong_then_crash")
    shutil.copytree(DATA / "format-3/expectations", lab.results / "expectations")
    assert lab.run(levels="sabotaged").status == "known-failure"


def test_a_note_that_starts_with_accepted_accepts_nothing(lab):
    accept(lab, "slightly_wrong")
    with (lab.results / "expectations/accuracy.toml").open("a") as file:
        file.write('note = "accepted new limits with the vendor"\n')
    result = lab.run(levels="sabotaged")
    assert result.news.startswith("accepted")
    assert not result.accepted
