"""A regression and benchmark harness for Apache TVM. `docs/api.md` lists what is public."""

import sys

from tvm_harness.wire.system import unsupported_system

if sys.platform == "win32":  # the imports below would fail there
    raise SystemExit(unsupported_system())

from tvm_harness.core.case import Case
from tvm_harness.core.device import DeviceFingerprint
from tvm_harness.core.errors import HarnessError
from tvm_harness.core.result import CaseFailed, CaseResult, Failure, Outcome, Status
from tvm_harness.runner.handles import CompiledModel, LeasedDevice, Tracker
from tvm_harness.runner.runner import Runner

__all__ = [
    "Case",
    "CaseFailed",
    "CaseResult",
    "CompiledModel",
    "DeviceFingerprint",
    "Failure",
    "HarnessError",
    "LeasedDevice",
    "Outcome",
    "Runner",
    "Status",
    "Tracker",
]
