"""Asks pytest for a project's cases, since they depend on its test files and markers."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

from tvm_harness.core.run import ProjectCase
from tvm_harness.store.project import loads_plugin

_TIMEOUT_SECONDS = 300


def default_cases(root: Path) -> list[ProjectCase] | str:
    """The cases of `pytest suites/` with no options, or the reason why they cannot be listed."""
    if not loads_plugin(root):
        return f"{root} has no conftest.py that loads tvm_harness.plugin"
    # These variables would shorten the list, or select another device.
    ambient = ("PYTEST_ADDOPTS", "TVM_TRACKER_HOST")
    environment = {name: value for name, value in os.environ.items() if name not in ambient}
    with tempfile.TemporaryDirectory() as folder:
        listing = Path(folder, "cases.json")
        command = [
            sys.executable,
            "-m",
            "pytest",
            *(["suites"] if (root / "suites").is_dir() else []),
        ]
        command += ["--collect-only", "-qq", f"--harness-list-cases={listing}"]
        try:
            done = subprocess.run(
                command, cwd=root, env=environment, capture_output=True, timeout=_TIMEOUT_SECONDS
            )
        except subprocess.TimeoutExpired:
            return f"collecting them took over {_TIMEOUT_SECONDS} s"
        if done.returncode != 0:
            said = (done.stderr.strip() or done.stdout.strip()).decode(errors="replace")
            return "`pytest --collect-only` fails: " + said.rpartition("\n")[2]
        return msgspec.json.decode(listing.read_bytes(), type=list[ProjectCase])
