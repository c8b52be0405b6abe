"""`--target=native` and `--threads`."""

import json
import platform
import subprocess
import sys

import pytest

from tests.helpers.models import PRODUCT
from tests.helpers.tools import python_on_cpu
from tvm_harness.core.errors import InfrastructureError, UsageError
from tvm_harness.devices.native_cpu import native_cpu
from tvm_harness.matrix.target_syntax import parse_target

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it names features of x86")
PHONE = """aarch64
Features : fp asimd asimdhp asimddp i8mm
CPU implementer : 0x41
CPU part : 0xd46
Features : fp asimd asimdhp asimddp i8mm
CPU implementer : 0x41
CPU part : 0xd48
"""
HASWELL = "x86_64\nflags : sse4_1 sse4_2 ssse3 popcnt avx avx2 fma f16c bmi1 bmi2 movbe abm\n"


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
    assert "-avx512f" in resolved.config["mattr"]
    assert "avx2" in resolved.cpu_features
    assert not any("avx512" in name for name in resolved.cpu_features)


def test_a_pentium_that_is_named_skylake_gets_no_bit_manipulation(lab):
    lab.model("m")
    session, _ = lab.open()
    absent = native_cpu("x86_64\nflags : sse4_1 sse4_2 ssse3 popcnt movbe\n", "skylake").absent
    resolved = session.tvm.resolve(parse_target("llvm -mcpu=skylake"), None, absent)
    assert set(resolved.cpu_features) == {"ssse3", "popcnt", "movbe", "sse4.1", "sse4.2"}


def test_llvm_knows_the_name_of_every_arm_core(lab):
    lab.model("m")
    session, _ = lab.open()
    for part in (0xD4B, 0xD4C, 0xD80, 0xD81, 0xD82, 0xD83, 0xD84, 0xD85, 0xD87, 0xD8E):
        name = native_cpu(PHONE.replace("0xd48", hex(part)), None).name
        target = parse_target(f"llvm -mtriple=aarch64-linux-gnu -mcpu={name}")
        assert session.tvm.resolve(target, None).config["mcpu"] == name


@on_x86
@pytest.mark.parametrize("device", ["local", "loopback"])
def test_instructions_that_the_cpu_lacks_are_not_blamed_on_tvm(lab, device):
    """No CPU since 2015 has XOP."""
    lab.model("m")
    result = lab.run(target=["llvm -mattr=+xop"], device=[device])
    assert result.outcome == "device-error"
    assert "this CPU lacks: fma4" in result.failure.message


@on_x86
@pytest.mark.needs("qemu-x86_64")
def test_an_export_for_native_says_that_an_older_cpu_cannot_run_it(project):
    project.model("m")
    done = project.cli("assess", "m", "--opt-level=0", "--no-timing", "--json")
    script = json.loads(done.stdout)["script"]
    ran = subprocess.run(
        [*python_on_cpu("Nehalem"), script], capture_output=True, text=True, check=False
    )
    assert ran.returncode == 125, ran.stderr
    assert "this CPU lacks: avx" in ran.stdout


@on_x86
@pytest.mark.integration
def test_a_bundle_says_that_its_cpu_lacks_instructions(project):
    project.model("m")
    project.cli("bundle", "board", "--model=m", "--opt-level=0", "--target=llvm -mattr=+xop")
    subprocess.run([sys.executable, project.root / "board/run.py"], check=True)
    done = project.cli("bundle", "--collect", "board")
    assert done.returncode == 3
    assert "this CPU lacks" in done.stdout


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
