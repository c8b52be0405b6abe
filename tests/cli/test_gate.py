"""`tvm-harness gate` picks the right run, and says what that run covered."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from tests.helpers import invented
from tests.helpers.invented import DEAD, NEW, case
from tests.helpers.projects import cli
from tvm_harness.core.run import Shard


def test_the_gates_exit_codes(tmp_path):
    assert cli(tmp_path, "gate").returncode == 2
    for day, (result, code) in enumerate([(case(), 0), (NEW, 1), (DEAD, 3)]):
        invented.store(tmp_path / "results", invented.run(result, day=day))
        assert cli(tmp_path, "gate").returncode == code


@pytest.mark.parametrize("name", ["before-upgrade", "20260101-020000-0000000.bak", "latest"])
def test_a_copied_folder_is_not_the_latest(tmp_path, name):
    green = invented.store(tmp_path / "results", invented.run(case()))
    (green.parent / "latest").unlink()
    shutil.copytree(green, green.parent / name)
    invented.store(
        tmp_path / "results", invented.run(case(outcome="crash", status="new-failure"), day=1)
    )
    assert cli(tmp_path, "gate").returncode == 1
    assert cli(tmp_path, "gate", green.parent / name).returncode == 0


def store_shards(results, *shards):
    """Each shard is its index, its start in hours after the first, and any other fields."""
    folders = []
    for number, (index, hours, more) in enumerate(shards):
        when = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=hours, seconds=number)
        shard = Shard(index, 2, "split", more.get("pipeline"))
        made = invented.run(case(f"m{index}"), shard=shard, tvm=more.get("tvm", "0.27.0"))
        made = replace(
            made, id=f"{when:%Y%m%d-%H%M%S}-0000000", started=f"{when:%Y-%m-%dT%H:%M:%SZ}"
        )
        folders.append(invented.store(results, made))
    return folders


@pytest.mark.parametrize(
    ("shards", "missing"),
    [
        ([(1, 0, {}), (2, 3, {})], None),
        ([(1, 0, {}), (2, 0, {}), (2, 0, {}), (1, 0, {})], None),
        ([(1, 0, {}), (2, 24, {}), (1, 24, {})], None),
        ([(1, 0, {}), (2, 0, {}), (1, 0, {})], "2/2"),
        ([(1, 0, {}), (2, 24, {})], "1/2"),
        ([(1, 0, {"pipeline": "7"}), (2, 0, {"pipeline": "8"})], "1/2"),
        ([(1, 0, {"tvm": "0.26.0"}), (2, 0, {})], "1/2"),
    ],
)
def test_shards_of_different_nights_never_join(tmp_path, shards, missing):
    folders = store_shards(tmp_path / "results", *shards)
    for named in [[], folders] if len(folders) == 2 else [[]]:
        gate = cli(tmp_path, "gate", *named)
        assert gate.returncode == int(bool(missing))
        assert missing is None or f"shard {missing}: is missing" in gate.stdout


@pytest.mark.integration
def test_the_verdict_says_what_was_covered_and_complete_demands_it_all(project):
    project.model("a")
    project.model("b")
    project.settings("opt-levels = [0, 2]")

    def gate_after(*words):
        project.pytest("suites/", *words)
        plain, strict = project.cli("gate", "--json"), project.cli("gate", "--complete")
        assert plain.returncode == 0
        return json.loads(plain.stdout)["coverage"], strict.returncode, strict.stdout

    coverage, code, said = gate_after("-k", "a-llvm-O0")
    assert coverage == "1 of 4 cases"
    assert code == 1
    assert "[b-llvm-O2]: is not in the run" in said
    assert gate_after("--compile-only")[:2] == ("4 of 4 cases, compile-only", 1)
    assert gate_after("--device=loopback")[:2] == ("4 of 4 cases", 0)
    assert gate_after("--opt-level=0,1,2")[:2] == ("4 of 4 cases and 2 more", 0)
    project.suite("shapes")
    assert "4 of 10 cases" in project.cli("gate").stdout
    project.write("suites/test_broken.py", "import nothere")
    assert "cannot be listed" in project.cli("gate", "--complete").stdout


def test_max_age(tmp_path):
    started = f"{datetime.now(UTC) - timedelta(hours=30):%Y-%m-%dT%H:%M:%SZ}"
    invented.store(tmp_path / "results", invented.run(case(), started=started))
    assert started in cli(tmp_path, "gate", "--max-age=2d").stdout
    codes = [cli(tmp_path, "gate", f"--max-age={age}").returncode for age in ("2d", "1d", "soon")]
    assert codes == [0, 1, 2]
    assert "began 30 h ago, and --max-age is 24 h" in cli(tmp_path, "gate", "--max-age=1d").stdout
