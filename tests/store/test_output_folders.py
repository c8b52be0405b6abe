"""A command's files replace only its own, and all at once."""

import pytest

from tvm_harness.core.errors import InfrastructureError, UsageError
from tvm_harness.store.output_folders import OutputFolder


def export(path, text):
    folder = OutputFolder(path)
    for name in ("build.py", "m.toml"):
        folder.write(name, text)
    return folder


def contents(path):
    return {each.name: each.read_text() for each in path.iterdir() if each.name[0] != "."}


def test_a_full_disk_leaves_the_earlier_files_together(tmp_path):
    export(tmp_path, "old").commit()
    folder = OutputFolder(tmp_path)
    folder.write("build.py", "new")
    with pytest.raises(InfrastructureError, match=r"m\.toml"), folder.replacing("m.toml"):
        raise OSError(28, "No space left on device")
    assert contents(tmp_path) == {"build.py": "old", "m.toml": "old"}


def test_two_commands_into_one_folder_leave_the_later_ones_files(tmp_path):
    first, second = export(tmp_path, "first"), export(tmp_path, "second")
    first.commit()
    second.commit()
    assert contents(tmp_path) == {"build.py": "second", "m.toml": "second"}
    assert len(list(tmp_path.iterdir())) == 3


def test_a_file_that_appears_meanwhile_is_not_replaced(tmp_path):
    folder = export(tmp_path, "ours")
    (tmp_path / "m.toml").write_text("mine")
    with pytest.raises(UsageError, match="not written by tvm-harness"):
        folder.commit()
    assert contents(tmp_path) == {"m.toml": "mine"}


def test_a_default_folder_with_an_edited_file_is_left_for_a_numbered_one(tmp_path):
    export(tmp_path / "m", "ours").commit()
    assert OutputFolder.first_free(tmp_path / "m", []).path == tmp_path / "m"
    (tmp_path / "m/build.py").write_text("edited")
    assert OutputFolder.first_free(tmp_path / "m", []).path == tmp_path / "m-2"
