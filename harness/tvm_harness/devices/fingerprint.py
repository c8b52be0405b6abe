"""Computes a device's fingerprint from the information that the device reports."""

import re

from tvm_harness.core.device import DeviceFingerprint
from tvm_harness.emulator.interface import GPU_NAME
from tvm_harness.wire.jobs import Hardware


def fingerprint_of(hardware: Hardware, emulated: bool) -> DeviceFingerprint:
    machine, _, text = hardware.system.partition("\n")

    def values(field: str) -> list[str]:
        return re.findall(rf"^{field}\s*: *(.*\S)", text, re.MULTILINE)

    parts = sorted(set(zip(values("CPU implementer"), values("CPU part"), strict=False)))
    names = sorted(set(values("model name"))) + ["/".join(part) for part in parts]
    # QEMU passes the host's /proc/cpuinfo through, and only x86 has a vendor_id there.
    emulated = emulated or (bool(values("vendor_id")) and "86" not in machine)
    emulated = emulated or hardware.gpu == GPU_NAME
    cpu = ", ".join(names) or "unknown CPU"
    if values("cpu family") and values("model"):
        cpu += f" (family {values('cpu family')[0]}, model {values('model')[0]})"
    cores = len(values("processor"))
    return DeviceFingerprint(machine, cpu, cores, hardware.threads, hardware.gpu, emulated)
