"""A build has the same result on every kind of device."""

import pytest

from tests.helpers.everywhere import everywhere
from tests.helpers.farm import HOST
from tests.helpers.models import CASES, FAINT, NON_ZERO, ROOT
from tests.helpers.tools import needs_arm_tools
from tvm_harness.cli.diagnosis import examine_device
from tvm_harness.core.errors import UsageError
from tvm_harness.devices.fingerprint import fingerprint_of
from tvm_harness.wire.jobs import Hardware

# Outputs of every form, a failure in each stage, and kernels that call the extra library.
SAMPLE = """bare_conv odd_names shape_output scalar_output nms_fewer_boxes dyn_resize dropout_mask
    lstm_step"""


def findings(results):
    """Everything that must not depend on where a build runs."""
    return {
        (r.model, r.opt_level): (r.outcome, r.failure and r.failure.signature, r.notes, r.warnings)
        for r in results
    }


WAYS = ["loopback", pytest.param("qemu-aarch64", marks=needs_arm_tools), "bundle", "cpp"]


@pytest.mark.parametrize("way", WAYS)
def test_the_same_outcomes_everywhere(lab, way):
    lab.shipped(*SAMPLE.split())
    lab.model("near_miss", FAINT)
    assert findings(everywhere(lab, way, "*", "2")) == findings(lab.run_all(levels="2"))


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_the_small_zoo_has_the_same_outcomes_everywhere(lab, way):
    models = f"{CASES},{ROOT}/models/*_small.toml"
    there, here = (
        findings(everywhere(lab, way, models, "0,3")),
        findings(lab.run_all(models, "0,3")),
    )
    differing = {model for (model, level), found in here.items() if there[model, level] != found}
    # TVM implements NonZero in Python, which these two runtimes do not have.
    assert differing == ({"nonzero_then_add"} if way in ("qemu-aarch64", "cpp") else set())


@needs_arm_tools
def test_a_board_with_no_python_lacks_it_too(lab):
    lab.model("sparse", NON_ZERO)
    result = lab.run(suite="remote", device=["qemu-aarch64"])
    assert result.failure.message.splitlines() == [
        "the device's runtime lacks relax.run.nonzero",
        "on this machine's CPU: pass",
    ]


@needs_arm_tools
def test_a_fingerprint_says_what_a_device_is(lab):
    lab.model("relu")
    found = {}
    for name in ("local", "loopback", "qemu-aarch64"):
        session, (case,) = lab.open(device=[name])
        found[name] = examine_device(session, case.device, case.target).fingerprint
    assert found["local"] == found["loopback"]
    assert not found["local"].emulated
    assert found["qemu-aarch64"].machine == "aarch64"
    assert found["qemu-aarch64"].emulated


def test_the_fingerprint_of_an_arm_board():
    core = "processor\t: {}\nBogoMIPS\t: 38.40\nCPU implementer\t: 0x41\nCPU part\t: 0xd07\n\n"
    board = Hardware("aarch64\n" + "".join(map(core.format, range(4))), 4, "Tegra X1", "sm_53")
    assert str(fingerprint_of(board, False)) == "aarch64, 0x41/0xd07, 4 of 4 threads, Tegra X1"


def test_tvms_variables_and_the_options_need_no_settings(lab, farm, monkeypatch):
    lab.model("relu")
    assert lab.run(rpc_server=farm.server().address).id == "relu-remote-llvm-O0"
    tracker = farm.tracker()
    farm.server(tracker, "pi")
    for name, value in {"HOST": HOST, "PORT": str(tracker.port), "KEY": "pi"}.items():
        monkeypatch.setenv(f"TVM_TRACKER_{name}", value)
    result = lab.run()
    assert result.device == "pi"
    assert result.outcome == "pass"
    assert lab.run(device=["local"]).device == "local"
    with pytest.raises(UsageError, match="did you mean 'jetson'"):
        lab.run(device=["jetsen"])


def test_loopback_serves_a_tvm_that_has_no_tracker_of_its_own(lab, old_python):
    lab.model("relu")
    assert lab.run(device=["loopback"], tvm_python=old_python).outcome == "pass"
