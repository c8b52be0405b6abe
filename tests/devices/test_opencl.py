"""OpenCL. TVM's wheel has no runtime for it, so most of these tests only build."""

import os
import shlex

import pytest
from msgspec.structs import replace

from tests.helpers import invented
from tests.helpers.models import ROOT
from tvm_harness.core.expectation import Setup
from tvm_harness.devices.pool import DevicePool
from tvm_harness.failures.scopes import on_every_target
from tvm_harness.steps.failures import failure_of
from tvm_harness.steps.tooling import choose_tooling
from tvm_harness.store.expectations import Expectations
from tvm_harness.wire.jobs import Hardware
from tvm_harness.wire.worker_errors import Position, WorkerError

# A Python whose TVM was built with USE_OPENCL=ON, on a machine with PoCL.
PYTHON = os.environ.get("TVM_HARNESS_OPENCL_PYTHON")
needs_opencl = pytest.mark.skipif(not PYTHON, reason="set TVM_HARNESS_OPENCL_PYTHON")
LOG = "g (float[1000] x) => (float[1000] y) { y = Log(x) }"
SUM = """g (float[4,512] x) => (float[4] y) <int64[1] axes = {1}>
    { y = ReduceSum<keepdims=0>(x, axes) }"""


def built(lab, target, levels="2", **options):
    session, cases = lab.open(levels=levels, target=[target], compile_only=True, **options)
    finished = lab.finish(session, cases)
    return [(each.result, each.observation.build) for each in finished]


def small_device(monkeypatch):
    limits = {"max_num_threads": 64, "max_threads_per_block": 64}
    monkeypatch.setattr(DevicePool, "hardware", lambda *_: Hardware("", 1, "GPU", None, 0, limits))


def test_a_build_stays_within_the_devices_limits(lab, monkeypatch):
    lab.model("log", LOG)
    small_device(monkeypatch)
    session, (case,) = lab.open(target=["opencl"])
    assert choose_tooling(session, case, to_run=True).target["max_threads_per_block"] == 64
    session, (case,) = lab.open(target=["opencl -max_num_threads=128"])
    assert (
        "the device allows max_num_threads = 64"
        in choose_tooling(session, case, True).failure.message
    )


def test_a_schedule_that_ignores_the_limit_is_replaced(lab):
    """DLight gives this sum 256 threads, which share their partial sums, whatever the limit."""
    lab.model("sum", SUM)
    for limit, shares in ((256, True), (64, False)):
        ((result, build),) = built(lab, f"opencl -max_threads_per_block={limit}")
        assert result.outcome == "compiled", result.describe()
        assert (b"barrier(" in build.library.read_bytes()) is shares


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ("OpenCL Error, code=-6: CL_OUT_OF_HOST_MEMORY", "device-error"),
        ("OpenCL Error, code=-4: CL_MEM_OBJECT_ALLOCATION_FAILURE", "device-error"),
        ("OpenCL Error, code=-54: CL_INVALID_WORK_GROUP_SIZE", "device-error"),
        (
            "CL_BUILD_PROGRAM_FAILURE\nerror: Double precision floating point not supported",
            "device-error",
        ),
        ("CL_BUILD_PROGRAM_FAILURE\nerror: use of undeclared identifier 'x'", "run-error"),
    ],
)
def test_whose_fault_an_error_is(text, outcome):
    assert (
        failure_of(WorkerError("raised", "InternalError", text, Position("run"))).outcome == outcome
    )


def test_a_division_by_a_reciprocal_is_allowed_only_on_opencl(lab):
    """The planted level stands in for such a device."""
    lab.model("m", "g (float[2] x) => (float[2] y) <float c = {41}> { d = Div(x, c) y = Floor(d) }")
    lab.write("models/m.inputs.json", '{"x": [41, 82]}')
    lab.plant(x="R.floor(R.multiply(x, c(np.float32(1) / np.float32(41))))")
    observed = lab.observed(levels="planted")
    assert observed.outcome == "wrong-values"
    criteria = lab.prepared(target=["opencl"], compile_only=True).criteria
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "tvm_harness.steps.prepare.for_build",
            lambda *given: replace(given[2], criteria=criteria),
        )
        assert lab.observed(levels="planted").outcome == "pass"


def test_every_level_keeps_adrenos_textures(lab):
    graph = """g (float[1,32,8,8] x, float[32,32,3,3] w) => (float[1,32,6,6] y)
        { c = Conv(x, w) y = Relu(c) }"""
    lab.model("conv", graph)
    for result, build in built(lab, "qcom/adreno-opencl-texture", "0,1,2,3,fast,stock", jobs=2):
        assert result.outcome == "compiled", result.describe()
        assert b"image2d" in build.library.read_bytes(), result.id


def test_a_defect_that_no_target_affects_is_known_on_a_new_target(lab):
    lab.shipped("lstm_step", "matmul_constant_first")
    lab.night(levels="3", update_expectations=True)
    before = (lab.results / "expectations/accuracy.toml").read_text()
    options = {"levels": "3", "target": ["opencl"], "compile_only": True}
    assert [case.status for case in lab.night(**options).cases] == ["known-failure"] * 2
    lab.night(update_expectations=True, **options)
    assert (lab.results / "expectations/accuracy.toml").read_text() == before


def test_a_failure_on_both_shipped_targets_is_known_on_each_of_its_releases():
    """The `cuda` entry is for TVM 0.27 only, and the `llvm` one for 0.26 too."""
    known = Expectations(ROOT / "results").of_suite("accuracy")
    entries = [e for key, found in known.items() if key.model == "dropout_mask" for e in found]
    seen = replace(invented.case(target="opencl", target_kind="opencl"), tvm_version="0.26.0")
    assert {e.key.target for e in on_every_target(Setup.of(seen), entries)} == {"llvm"}


@needs_opencl
@pytest.mark.parametrize("suite", ["accuracy", "cpp", "remote"])
def test_on_a_device_with_small_work_groups(lab, suite):
    lab.model("sum", SUM)
    script = f'#!/bin/sh\nexec env POCL_MAX_WORK_GROUP_SIZE=64 {shlex.quote(PYTHON)} "$@"\n'
    (python := lab.write("python", script)).chmod(0o755)
    result = lab.run(
        suite=suite,
        target=["opencl"],
        tvm_python=str(python),
        device=["loopback"] * (suite == "remote"),
    )
    assert result.outcome == "pass", result.describe()
