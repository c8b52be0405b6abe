"""The tiers, and the fixtures that many tests share. See docs/contributing.md."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from _pytest.pytester import SysModulesSnapshot

from tests.helpers.browser import chromium, open_report  # noqa: F401 (fixtures)
from tests.helpers.checkouts import Checkout
from tests.helpers.farm import Farm
from tests.helpers.fork_servers import shared_fork_servers
from tests.helpers.projects import Lab, UserProject
from tests.helpers.tools import OLD_PYTHON, find_tool, tools_needed_by
from tvm_harness.store.project import PACKAGE


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if tools_needed_by(item):
            item.add_marker(pytest.mark.integration)


def pytest_runtest_setup(item):
    """In CI a missing tool is a failure, so that a test is never skipped without being noticed."""
    missing = [tool for tool in tools_needed_by(item) if find_tool(tool) is None]
    if missing:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"needs {' and '.join(missing)}, which .ci/run installs")


def _forget_modules_in(folder):
    """pytester would unload every new module, but numpy's and scipy's cannot be loaded twice."""
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(folder)):
            del sys.modules[name]


@pytest.fixture(scope="session", autouse=True)
def _shared_resources(tmp_path_factory, worker_id):
    """All the tests share one cache, also across xdist workers. It is not the user's own."""
    base = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "TVM_HARNESS_CACHE", str((base if worker_id == "master" else base.parent) / "cache")
        )
        patch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        for name in ("TVM_TRACKER_HOST", "TVM_TRACKER_PORT", "TVM_TRACKER_KEY"):
            patch.delenv(name, raising=False)
        # The harness's locks are there, so tests in other processes need not take turns to time.
        patch.setenv("TMPDIR", str(tmp_path_factory.mktemp("temporary")))
        patch.setattr(tempfile, "tempdir", None)
        # Otherwise every process that a test starts compiles the whole package again.
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        patch.setattr(SysModulesSnapshot, "restore", lambda _: _forget_modules_in(base))
        with shared_fork_servers(tmp_path_factory.mktemp("fork-servers")):
            yield


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """A project whose cases are run through the harness's own functions."""
    monkeypatch.chdir(tmp_path)
    made = Lab(tmp_path)
    yield made
    made.close()


@pytest.fixture
def project(pytester):
    """A project in which pytest and `tvm-harness` are run as a user runs them."""
    return UserProject(pytester)


@pytest.fixture
def own_harness(project, monkeypatch):
    """A copy of the package that the project's commands run, and that a test may edit."""
    skipped = shutil.ignore_patterns("__pycache__")
    copy = shutil.copytree(PACKAGE, project.root / "site/tvm_harness", ignore=skipped)
    monkeypatch.setenv("PYTHONPATH", str(copy.parent))
    return copy


@pytest.fixture(scope="session")
def old_python():
    """A Python with TVM 0.26, onnx and numpy, and without this package. The Makefile creates it."""
    return OLD_PYTHON


@pytest.fixture(scope="session")
def _checkout(tmp_path_factory):
    return Checkout(tmp_path_factory.mktemp("checkout"))


@pytest.fixture
def checkout(_checkout):
    yield _checkout
    _checkout.reset()


@pytest.fixture(scope="session")
def _farm():
    made = Farm()
    yield made
    made.close()


@pytest.fixture
def farm(_farm):
    yield _farm
    _farm.clear()
