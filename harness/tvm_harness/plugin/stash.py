"""The values that the parts of the plugin share, through pytest's stash."""

import pytest

from tvm_harness.core.hunt import Hunt
from tvm_harness.matrix.matrix import Matrix
from tvm_harness.runner.planning import Plan
from tvm_harness.runner.recording import RunHeader
from tvm_harness.runner.runner import Runner
from tvm_harness.steps.session import Session

SESSION = pytest.StashKey[Session]()
MATRIX = pytest.StashKey[Matrix]()
PLAN = pytest.StashKey[Plan]()
# Set once the cases are ready to run.
HEADER = pytest.StashKey[RunHeader]()
# The hunts of the test that is running, until its report takes them.
HUNTS = pytest.StashKey[list[Hunt]]()
RUNNER = pytest.StashKey[Runner]()
WAS_CONFIGURED = pytest.StashKey[bool]()
# Set once a test that takes a `case` is found, even one that is then deselected.
HAS_SUITES = pytest.StashKey[bool]()
# The error that stopped the cases from starting.
ERROR = pytest.StashKey[str]()
