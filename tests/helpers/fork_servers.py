"""Lets all the sessions of one test process share their fork servers.

Starting a fork server imports TVM, which takes longer than most tests do. A shared one does not see
a test's environment variables, so a test that depends on them must start a real process.
"""

import contextlib
import os
import sys

import pytest

from tests.helpers.tools import OLD_PYTHON
from tvm_harness.devices import emulated
from tvm_harness.steps import session
from tvm_harness.workers.compiler.environment import TvmEnvironment
from tvm_harness.workers.reference.environment import OnnxEnvironment


class _SharedTvm(TvmEnvironment):
    def close(self):
        """It outlives each session."""


class _SharedOnnx(OnnxEnvironment):
    def close(self):
        """It outlives each session."""


class _SharedDriver(emulated._Driver):
    def close(self):
        """It outlives each session."""


@contextlib.contextmanager
def shared_fork_servers(folder):
    """They run in `folder`, so a worker that is given a relative path fails its test."""
    tvms, onnx = (
        {python: _SharedTvm(python) for python in (sys.executable, OLD_PYTHON)},
        _SharedOnnx(),
    )
    own_environment, own_driver, drivers = TvmEnvironment.at, emulated._Driver, {}

    def environment_at(python):
        own = own_environment(python)
        return own if own.package else tvms.get(own.python, own)

    def driver_for(tvm, native):
        if not isinstance(tvm, _SharedTvm):
            return own_driver(tvm, native)
        key = (tvm.python, os.environ.get("TVM_HARNESS_EMULATOR_FAULT"))
        if key not in drivers:
            drivers[key] = _SharedDriver(tvm, native)
        return drivers[key]

    with contextlib.chdir(folder):
        tvms[sys.executable].start()
        onnx.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TvmEnvironment, "at", environment_at)
        patch.setattr(session, "OnnxEnvironment", lambda: onnx)
        patch.setattr(emulated, "_Driver", driver_for)
        yield
    for driver in drivers.values():
        own_driver.close(driver)
    OnnxEnvironment.close(onnx)
    for tvm in tvms.values():
        TvmEnvironment.close(tvm)
