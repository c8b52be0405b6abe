"""A full disk is the machine's fault, not TVM's."""

import json
import resource
import subprocess
import sys

import pytest

pytestmark = pytest.mark.integration


def test_a_file_that_cannot_be_written_is_the_machines_fault(project, monkeypatch):
    def limited():
        resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))

    command = [sys.executable, "-m", "tvm_harness", "check", project.model("relu"), "--json"]
    words = ["--opt-level=0", "--no-cache", "--update-expectations"]
    # Under this limit, Python would leave truncated bytecode files that break later imports.
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    done = subprocess.run([*command, *words], preexec_fn=limited, capture_output=True, text=True)
    (case,) = json.loads(done.stdout)["cases"]
    assert done.returncode == 3, case["failure"]
    assert case["outcome"] == "device-error", case["failure"]
    assert not (project.results / "expectations").exists()


def test_a_full_temporary_folder_is_the_machines_fault(project):
    script = "mount -t tmpfs -o size=8k none full && TMPDIR=$PWD/full exec $0 -m tvm_harness $@"
    (project.root / "full").mkdir()
    if subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "none", "full"]).returncode:
        pytest.skip("this machine lets no process mount a file system of its own")
    words = ["check", project.model("relu"), "--opt-level=0", "--no-cache", "--json"]
    done = subprocess.run(
        ["unshare", "-rm", "sh", "-c", script, sys.executable, *words], capture_output=True
    )
    (case,) = json.loads(done.stdout)["cases"]
    assert done.returncode == 3, case["failure"]
    assert case["outcome"] == "device-error", case["failure"]
