"""The public runner."""

from collections.abc import Callable
from typing import cast

from tvm_harness.core.case import Case
from tvm_harness.core.result import CaseResult
from tvm_harness.suites.conformance import CONFORMANCE
from tvm_harness.suites.cpp import CPP
from tvm_harness.suites.latency.check import LATENCY
from tvm_harness.suites.remote import REMOTE
from tvm_harness.suites.shapes import SHAPES
from tvm_harness.suites.sizes import SIZES
from tvm_harness.suites.suite import Suite
from tvm_harness.suites.table import output_suite
from tvm_harness.suites.tuning import TUNING


class Runner:
    """The `runner` fixture. Each method takes a case through one suite, and records its result."""

    def __init__(self, take: Callable[[Suite, Case], CaseResult]) -> None:
        self._take = take

    def run(self, case: Case) -> CaseResult:
        """Build the case, run it, and compare its outputs with onnxruntime's."""
        return self._take(output_suite(case), case)

    def check_shapes(self, case: Case) -> CaseResult:
        """Check the types that TVM infers, after import and after each pass. It needs no device."""
        return self._take(SHAPES, case)

    def check_sizes(self, case: Case) -> CaseResult:
        """Run a model with symbolic dimensions at several sizes, on this machine's CPU."""
        return self._take(SIZES, case)

    def measure(self, case: Case) -> CaseResult:
        """Check the case's outputs, time it on its device, and compare that with its baseline."""
        return self._take(LATENCY, case)

    def check_remote(self, case: Case) -> CaseResult:
        """Run the case over RPC. If it fails, say whether it also fails on this machine's CPU."""
        return self._take(REMOTE, case)

    def check_cpp(self, case: Case) -> CaseResult:
        """Run the case's library in a C++ program that is linked to TVM's runtime alone."""
        return self._take(CPP, case)

    def check_tuning(self, case: Case) -> CaseResult:
        """Tune the model briefly, locally and over RPC, and check the tuned outputs."""
        return self._take(TUNING, case)

    def check_conformance(self, case: Case) -> CaseResult:
        """Run one of ONNX's operator tests against the outputs that ONNX expects."""
        return self._take(CONFORMANCE, case)


def suite_of_method(name: str, case: Case) -> Suite | None:
    """The suite through which that method of `Runner` would take the case."""
    if name.startswith("_") or not hasattr(Runner, name):
        return None
    asking = Runner(lambda suite, _: cast(CaseResult, suite))
    return cast(Suite, getattr(asking, name)(case))
