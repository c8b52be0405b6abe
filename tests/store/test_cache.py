"""The cache: damaged entries, concurrent users, the size limit and the key."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tvm_harness.core.errors import UsageError
from tvm_harness.store.cache import Cache, code_digest


def make(folder):
    (folder / "data").write_bytes(b"x" * 1000)
    return 7


@pytest.mark.parametrize("name", ["data", "entry.json"])
@pytest.mark.parametrize("damage", [b"", b"y" * 1000, None])
def test_a_damaged_entry_is_made_again(tmp_path, name, damage):
    path = Cache(tmp_path).get("kind", "key", int, make).folder / name
    path.unlink() if damage is None else path.write_bytes(damage)
    again = Cache(tmp_path).get("kind", "key", int, make)
    assert not again.was_cached
    assert again.value == 7
    assert (again.folder / "data").read_bytes() == b"x" * 1000


def test_concurrent_users_make_an_entry_once(tmp_path):
    def get(_):
        return Cache(tmp_path).get("kind", "key", int, lambda f: time.sleep(0.1) or make(f))

    with ThreadPoolExecutor(6) as pool:
        assert sum(not entry.was_cached for entry in pool.map(get, range(6))) == 1


def test_the_limit_drops_the_oldest_but_spares_a_running_user(tmp_path):
    cache = Cache(tmp_path)
    folders = [cache.get("kind", str(key), int, make).folder for key in range(3)]
    for age, folder in enumerate(folders):
        os.utime(folder, (0, time.time() - 100 * age))
    Cache(tmp_path).trim(0)
    with pytest.raises(UsageError, match="a run is using"):
        Cache(tmp_path).clear(downloads=False)
    assert all(folder.exists() for folder in folders)
    cache.close()
    cache.trim(2600)
    assert [folder.exists() for folder in folders] == [True, True, False]
    cache.clear(downloads=False)
    assert cache.usage() == []


def test_every_folder_and_kind_of_file_of_the_harness_is_in_the_key(own_harness):
    digests = {code_digest.__wrapped__(own_harness)}
    files = (path for path in own_harness.rglob("*") if path.is_file())
    paths = list({(path.parent, path.suffix): path for path in files}.values())
    for path in (*paths, own_harness / "a_new_package/deep/down.py"):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write("\n")
        digests.add(code_digest.__wrapped__(own_harness))
    assert len(digests) == len(paths) + 2 > 40


@pytest.mark.slow
def test_a_change_to_the_code_that_builds_or_prepares_is_not_served_from_the_cache(
    project, own_harness
):
    def check():
        answer = project.cli_process("check", "models/m.onnxtxt", "--opt-level=0", "--json")
        (case,) = json.loads(answer.stdout)["cases"]
        return "cached" in case["build"], case["build"]["kernels"], case["warnings"]

    def edit(name, old, new):
        text = (own_harness / name).read_text()
        assert old in text
        (own_harness / name).write_text(text.replace(old, new))

    # No other test builds this graph, so it is not in the shared cache.
    project.model("m", "g (float[23] x) => (float[23] y) { y = Neg(x) }")
    assert [check(), check()] == [(False, 1, []), (True, 1, [])]
    edit("in_tvm/compiler/building.py", "kernels=sum(", "kernels=100 + sum(")
    assert check() == (False, 101, [])
    edit("inputs/values.py", "random.standard_normal(shape, dtype=np.float32)", "np.ones(shape)")
    assert "constant" in check()[2][0]
