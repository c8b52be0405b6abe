"""The suites, in the order in which reports show them."""

from tvm_harness.core.case import Case
from tvm_harness.core.errors import UsageError
from tvm_harness.core.result import DEFAULT_SUITE
from tvm_harness.steps.observe import observe
from tvm_harness.suites.conformance import CONFORMANCE
from tvm_harness.suites.cpp import CPP
from tvm_harness.suites.latency.check import LATENCY
from tvm_harness.suites.remote import REMOTE
from tvm_harness.suites.shapes import SHAPES
from tvm_harness.suites.sizes import SIZES
from tvm_harness.suites.suite import Suite
from tvm_harness.suites.tuning import TUNING
from tvm_harness.wire.words import nearest

ACCURACY = Suite(DEFAULT_SUITE, observe)
SUITES = {
    suite.name: suite
    for suite in (ACCURACY, SHAPES, SIZES, LATENCY, REMOTE, CPP, TUNING, CONFORMANCE)
}


def find_suite(name: str) -> Suite:
    if name not in SUITES:
        raise UsageError(f"there is no suite {name!r}; {nearest(name, SUITES)}")
    return SUITES[name]


def output_suite(case: Case) -> Suite:
    """The suite that checks this case's outputs."""
    return ACCURACY if case.model.test is None else CONFORMANCE
