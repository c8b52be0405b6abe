"""Names a device's CPU for LLVM, from the text of its /proc/cpuinfo."""

import re

from tvm_harness.core.record import Record
from tvm_harness.wire.cpu_features import CPU_FEATURES, cpu_flags, lacking_features

_X86_LEVELS = {
    "x86-64-v4": {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"},
    "x86-64-v3": {"avx2", "fma", "f16c", "bmi1", "bmi2", "movbe", "abm"},
    "x86-64-v2": {"sse4_2", "ssse3", "popcnt"},
}
# Arm's own cores, by their part number.
_ARM_CORES = {
    **{0xD03: "cortex-a53", 0xD04: "cortex-a35", 0xD05: "cortex-a55", 0xD07: "cortex-a57"},
    **{0xD08: "cortex-a72", 0xD09: "cortex-a73", 0xD0A: "cortex-a75", 0xD0B: "cortex-a76"},
    **{0xD0C: "neoverse-n1", 0xD0D: "cortex-a77", 0xD40: "neoverse-v1", 0xD41: "cortex-a78"},
    **{0xD42: "cortex-a78ae", 0xD44: "cortex-x1", 0xD46: "cortex-a510", 0xD47: "cortex-a710"},
    **{0xD48: "cortex-x2", 0xD49: "neoverse-n2", 0xD4D: "cortex-a715", 0xD4E: "cortex-x3"},
    **{0xD4B: "cortex-a78c", 0xD4C: "cortex-x1c", 0xD4F: "neoverse-v2", 0xD80: "cortex-a520"},
    **{0xD81: "cortex-a720", 0xD82: "cortex-x4", 0xD83: "neoverse-v3ae", 0xD84: "neoverse-v3"},
    **{0xD85: "cortex-x925", 0xD87: "cortex-a725", 0xD8E: "neoverse-n3"},
}
_ARM_LIMITED = 0x41


class NativeCpu(Record, frozen=True):
    # None if it is not known, which leaves the code generic.
    name: str | None
    # The features that the device lacks, although a CPU of this name may have them.
    absent: tuple[str, ...] = ()


def native_cpu(system: str, llvm_name: str | None) -> NativeCpu:
    """`system` is the machine's name and its cpuinfo. LLVM can name only this machine's CPU."""
    machine, _, text = system.partition("\n")
    name = None if llvm_name == "generic" else llvm_name
    if machine == "x86_64":
        flags = cpu_flags(system)
        name = name or next((level for level, needs in _X86_LEVELS.items() if needs <= flags), None)
    elif machine == "aarch64":
        name = name or _biggest_arm_core(text)
    # A hypervisor or a vendor may turn any feature off.
    return NativeCpu(name, tuple(lacking_features(system, list(CPU_FEATURES.get(machine, ())))))


def _biggest_arm_core(text: str) -> str | None:
    """Linux lists the big cores last."""
    makers, parts = (
        re.findall(rf"^CPU {field}\s*: *(0x[0-9a-fA-F]+)", text, re.MULTILINE)
        for field in ("implementer", "part")
    )
    if not (makers and parts) or int(makers[-1], 16) != _ARM_LIMITED:
        return None
    return _ARM_CORES.get(int(parts[-1], 16))
