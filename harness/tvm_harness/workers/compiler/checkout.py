"""Asks git which commit of TVM a package folder holds."""

import os
import subprocess
from pathlib import Path

from tvm_harness.core.record import Record, key_of
from tvm_harness.core.versions import DIRTY
from tvm_harness.store.files import file_digest

_EDITS_LENGTH = 7


class Checkout(Record, frozen=True):
    package: Path
    commit: str
    # A hash of the uncommitted edits, or nothing if there are none.
    edits: str

    @property
    def state(self) -> str:
        return self.commit + (DIRTY + self.edits if self.edits else "")

    def includes(self, state: str) -> bool:
        """Whether it is in that state, or descends from that commit."""
        if DIRTY in state or not state.isalnum():
            return state == self.state
        return _git(self.package, "merge-base", "--is-ancestor", state, "HEAD") is not None


def package_in(folder: Path) -> Path | None:
    """The package `tvm` of a checkout, given the checkout or the package itself."""
    places = (folder / "python/tvm", folder / "tvm", folder)
    return next((p for p in places if p.name == "tvm" and (p / "__init__.py").is_file()), None)


def checkout_of(package: Path) -> Checkout | None:
    """None unless git tracks the package. An environment may lie inside an unrelated repository."""
    if not _git(package, "ls-files", "__init__.py"):
        return None
    commit = _git(package, "rev-parse", "HEAD")
    if commit is None:
        return None
    diff = _git(package, "diff", "HEAD", "--no-ext-diff", "--binary", "--no-relative")
    added = _git(package, "ls-files", "-z", "--others", "--exclude-standard", "*.py") or ""
    paths = (package / name for name in added.split("\0"))
    digests = [(path.name, file_digest(path)) for path in paths if path.is_file()]
    edits = key_of(ascii(diff), digests)[:_EDITS_LENGTH] if diff or digests else ""
    return Checkout(package, commit.strip(), edits)


def _git(folder: Path, *words: str) -> str | None:
    # In a hook or under `git bisect run`, these variables may name another repository.
    ambient = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    environment = {name: value for name, value in os.environ.items() if name not in ambient}
    command = ["git", "--no-optional-locks", *words]
    try:
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return os.fsdecode(done.stdout)
