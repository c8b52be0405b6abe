"""Files are written atomically."""

import errno
import os
import subprocess
import sys

import pytest

from tvm_harness.core.errors import InfrastructureError, UsageError
from tvm_harness.store.files import read_toml, write_file


@pytest.mark.parametrize("ending", ["the file grows too large", "a kill"])
def test_a_write_that_cannot_finish_leaves_the_old_file(tmp_path, ending):
    path = tmp_path / "kept.json"
    path.write_text("old")
    stop = {
        "the file grows too large": "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))",
        "a kill": "os.fsync = lambda _: os.kill(os.getpid(), 9)",
    }[ending]
    script = "import os, resource, pathlib; from tvm_harness.store.files import write_file; "
    script += f"{stop}; write_file(pathlib.Path('kept.json'), 'new' * 9000)"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode != 0
    assert path.read_text() == "old"
    assert ending == "a kill" or "cannot write kept.json" in done.stderr


def test_a_full_disk_is_named(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InfrastructureError, match=r"a\.json: No space left"):
        write_file(tmp_path / "a.json", "{}")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32", "latin-1"])
def test_a_file_in_another_encoding_is_refused_by_name(tmp_path, encoding):
    (path := tmp_path / "model.toml").write_text('note = "é"', encoding)
    with pytest.raises(UsageError, match=r"model\.toml: not UTF-8 text .* save it as UTF-8"):
        read_toml(path)
