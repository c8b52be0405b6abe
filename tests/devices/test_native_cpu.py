"""`--target=native` and `--threads`."""

import pytest

from tests.helpers.models import PRODUCT
from tvm_harness.core.errors import InfrastructureError, UsageError
from tvm_harness.devices.native_cpu import native_cpu
from tvm_harness.matrix.target_syntax import parse_target

PHONE = """aarch64
Features : fp asimd asimdhp asimddp i8mm
CPU implementer : 0x41
CPU part : 0xd46
Features : fp asimd asimdhp asimddp i8mm
CPU implementer : 0x41
CPU part : 0xd48
"""
HASWELL = "x86_64\nflags : sse4_2 ssse3 popcnt avx avx2 fma f16c bmi1 bmi2 movbe abm\n"


def test_a_phone_is_named_by_its_big_core_without_what_its_vendor_turned_off():
    cpu = native_cpu(PHONE, None)
    assert cpu.name == "cortex-x2"
    assert cpu.absent == ("sve",)


def test_an_unknown_core_stays_generic():
    assert native_cpu(PHONE.replace("0x41", "0x51"), None).name is None


def test_a_remote_x86_is_named_by_its_features():
    assert native_cpu(HASWELL, None).name == "x86-64-v3"


def test_a_feature_that_a_hypervisor_hides_is_turned_off(lab):
    lab.model("m")
    session, _ = lab.open()
    absent = native_cpu(HASWELL, "skylake-avx512").absent
    resolved = session.tvm.resolve(parse_target("llvm -mcpu=skylake-avx512"), None, absent)
    assert resolved.config["mattr"] == ["-avx512f"]


@pytest.mark.parametrize("device", ["local", "loopback"])
def test_native_names_this_machines_cpu(lab, device):
    lab.model("m")
    session, (case,) = lab.open(target=["native"], device=[device])
    assert session.target_of(case).config["mcpu"] == session.tvm.installation.cpu


@pytest.mark.integration
def test_native_needs_a_remote_device_to_answer(lab):
    lab.model("m")
    lab.settings('devices.board = { server = "127.0.0.1:1", retries = 0, wait = 0.1 }')
    with pytest.raises(InfrastructureError, match="board cannot be asked for its CPU"):
        lab.run(target=["native"], device=["board"])


@pytest.mark.integration
@pytest.mark.parametrize("device", ["local", "loopback"])
def test_threads_are_set_above_tvms_default(lab, device):
    lab.model("m", PRODUCT)
    results = lab.run_all(suite="latency", threads=["1,3"], device=[device])
    assert [result.measurement.fingerprint.threads for result in results] == [1, 3]
    assert results[1].id.endswith("llvm-3t-O0")
    assert "--threads=3" in results[1].repeat
    assert results[1].measurement.time.endswith("on 3 threads")


@pytest.mark.parametrize("text", ["0", "two", "1.5", "99999"])
def test_a_wrong_number_of_threads(lab, text):
    lab.model("m")
    with pytest.raises(UsageError, match="--threads"):
        lab.open(threads=[text])
