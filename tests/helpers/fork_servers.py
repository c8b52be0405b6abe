"""Lets all the sessions of one test process share their fork servers.

Starting a fork server imports TVM, which takes longer than most tests do. A shared one does not see
a test's environment variables, so a test that depends on them must start a real process.
"""

import contextlib
import sys

import pytest

from tests.helpers.tools import OLD_PYTHON
from tvm_harness.steps import session
from tvm_harness.workers.compiler.environment import TvmEnvironment
from tvm_harness.workers.reference.environment import OnnxEnvironment


class _SharedTvm(TvmEnvironment):
    def close(self):
        """It outlives each session."""


class _SharedOnnx(OnnxEnvironment):
    def close(self):
        """It outlives each session."""


@contextlib.contextmanager
def shared_fork_servers(folder):
    """They run in `folder`, so a worker that is given a relative path fails its test."""
    tvms, onnx = (
        {python: _SharedTvm(python) for python in (sys.executable, OLD_PYTHON)},
        _SharedOnnx(),
    )
    own_environment = TvmEnvironment.at

    def environment_at(python):
        own = own_environment(python)
        return tvms.get(own.python, own)

    with contextlib.chdir(folder):
        tvms[sys.executable].start()
        onnx.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TvmEnvironment, "at", environment_at)
        patch.setattr(session, "OnnxEnvironment", lambda: onnx)
        yield
    OnnxEnvironment.close(onnx)
    for tvm in tvms.values():
        TvmEnvironment.close(tvm)
