"""The optional CPU instructions that a build may use, and whether a CPU has them."""

import importlib
import re
from collections.abc import Sequence
from functools import cache

from tvm_harness.wire.system import this_system

# For each architecture: LLVM's name for each feature that it generates code for, and Linux's.
CPU_FEATURES = {
    "x86_64": {
        **{name: name for name in ("ssse3", "popcnt", "avx", "avx2", "fma", "f16c", "avx512f")},
        **{name: name for name in ("bmi2", "movbe", "gfni", "sse4a", "fma4", "xop", "tbm")},
        **{"sse4.1": "sse4_1", "sse4.2": "sse4_2", "bmi": "bmi1", "lzcnt": "abm"},
        **{f"avx512{name}": f"avx512{name}" for name in ("bw", "cd", "dq", "vl", "vbmi")},
        **{f"avx512{name}": f"avx512_{name}" for name in ("vnni", "bf16", "fp16", "vbmi2")},
        "avxvnni": "avx_vnni",
    },
    "aarch64": {"sve": "sve", "dotprod": "asimddp", "fullfp16": "asimdhp", "i8mm": "i8mm"},
}


@cache
def cpu_flags(system: str) -> frozenset[str]:
    """`system` is the machine's name and its cpuinfo. It is empty if that lists no features."""
    machine, _, text = system.partition("\n")
    field = "flags" if machine == "x86_64" else "Features"
    lists = [set(line.split()) for line in re.findall(rf"^{field}\s*:(.*)", text, re.MULTILINE)]
    # A thread can move to any core, so only the features of all the cores count.
    return frozenset(set.intersection(*lists) if lists else ())


def lacking_features(system: str, needed: Sequence[str]) -> list[str]:
    flags, names = cpu_flags(system), CPU_FEATURES.get(system.partition("\n")[0], {})
    return [name for name in needed if flags and name in names and names[name] not in flags]


def why_this_cpu_cannot_run(needed: Sequence[str]) -> str | None:
    """numpy asks the CPU itself, so it is also right under QEMU, which shows the host's cpuinfo."""
    core = importlib.import_module("numpy._core._multiarray_umath")
    denied = {name.lower() for name, is_present in core.__cpu_features__.items() if not is_present}
    lacking = set(lacking_features(this_system(), needed)) | denied.intersection(needed)
    return describe_lack(sorted(lacking)) if lacking else None


def describe_lack(features: Sequence[str]) -> str:
    return f"the target uses instructions that this CPU lacks: {', '.join(features)}"
