import os
import sys
from pathlib import Path

import pytest

from browser import chromium, open_report  # noqa: F401 (fixtures)
from farm import Farm
from support import ROOT, Lab, UserProject, close_environments


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """The tests share one cache, and leave the user's own alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TVM_HARNESS_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        for name in ("TVM_TRACKER_HOST", "TVM_TRACKER_PORT", "TVM_TRACKER_KEY"):
            patch.delenv(name, raising=False)
        yield
    close_environments()


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """Runs cases in this process, on fork servers that all the tests share."""
    monkeypatch.chdir(tmp_path)
    made = Lab(tmp_path)
    yield made
    made.close()


@pytest.fixture
def project(pytester):
    """A user's project, in which real pytest and tvm-harness processes are run."""
    return UserProject(pytester)


@pytest.fixture(scope="session")
def old_python():
    """A Python with TVM 0.26, onnx and numpy, and without this package. `make test` makes it."""
    path = Path(os.environ.get("TVM_HARNESS_OLD_PYTHON", ROOT / ".venv/tvm-0.26/bin/python"))
    if not path.exists():
        pytest.skip(f"no environment with TVM 0.26 at {path}")
    return str(path)


@pytest.fixture(scope="session")
def _farm():
    made = Farm()
    yield made
    made.close()


@pytest.fixture
def farm(_farm):
    yield _farm
    _farm.clear()
