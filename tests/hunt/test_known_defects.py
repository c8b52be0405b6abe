"""The file of known defects and their stored models."""

import shutil
from importlib.metadata import version

import pytest

from tests.helpers.hunts import HUNT, hunt
from tests.helpers.models import DATA, ROOT
from tests.helpers.projects import Folder, cli
from tvm_harness.store.known_defects import KnownDefects


@pytest.fixture
def stored(tmp_path):
    shutil.copytree(DATA / "format-1/hunt", Folder(tmp_path).results)
    return tmp_path / "results/defects.toml"


def test_known_defects_of_format_1_open_however_they_were_saved(stored):
    clean = KnownDefects(stored.parent).read()
    stored.write_bytes(b"\xef\xbb\xbf" + stored.read_bytes().replace(b"\n", b"\r\n"))
    assert KnownDefects(stored.parent).read() == clean
    found = hunt(stored.parents[1], *HUNT, "--graphs=0", "--more-passes")
    assert {d["name"] for d in found["defects"]} == {defect.name for defect in clean} != set()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("format = 1", "format = 99", "format 99"),
        ("\nnodes =", "\nknots =", "knots"),
        ('name = "', 'name = "../', "name"),
        ('name = "', 'name = "lost-', "restore it, or remove 'lost-"),
        ("[[defect]]", "<<<<<<< HEAD", "line"),
    ],
)
def test_a_damaged_file_of_defects_is_named_and_left_alone(stored, old, new, cause):
    stored.write_text(text := stored.read_text().replace(old, new, 1))
    done = cli(stored.parents[1], *HUNT, "--graphs=0")
    assert done.returncode == 2
    assert stored.read_text() == text
    assert "defects.toml" in done.stderr
    assert cause in done.stderr


def test_known_defects_of_format_2_open_and_keep_their_causes(tmp_path):
    known = KnownDefects(shutil.copytree(DATA / "format-2/hunt", Folder(tmp_path).results))
    defects = known.read()
    found = hunt(tmp_path, *HUNT, "--graphs=0")
    assert {each["name"] for each in found["defects"]} == {defect.name for defect in defects}
    known.update(defects, {})
    assert known.read() == defects
    assert all(defect.cause for defect in defects)


@pytest.mark.slow
@pytest.mark.skipif(not version("apache-tvm").startswith("0.27"), reason="defects of TVM 0.27")
def test_the_shipped_defects_still_reproduce(tmp_path):
    results = Folder(tmp_path).results
    shutil.copytree(ROOT / "results/defects", results / "defects")
    shutil.copy(ROOT / "results/defects.toml", results)
    found = hunt(tmp_path, "hunt", "--graphs=0", "--more-passes")
    shipped = {defect.name for defect in KnownDefects(results).read() if defect.target == "llvm"}
    assert {each["name"] for each in found["defects"]} == shipped
